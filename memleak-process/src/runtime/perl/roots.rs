//! The program's variables: those of packages, and the lexicals of the main program and of subs.

use rustc_hash::FxHashSet;

use super::Perl;
use super::layout::*;
use crate::memory::WORD;
use crate::runtime::Root;
use crate::runtime::graph::Roots;
use crate::runtime::reader::is_identifier;

const MAX_PACKAGES: usize = 50_000;
/// Of one sub.
const MAX_LEXICALS: u64 = 10_000;

impl Perl<'_> {
    /// The best name for a value comes first.
    pub(super) fn roots(&mut self) -> Roots {
        let mut roots = Roots::default();
        let mut stashes = vec![self.interpreter.main_stash];
        let mut seen: FxHashSet<_> = stashes.iter().copied().collect();
        let main = self.interpreter.main_code.map(|code| ("the main program".to_owned(), code));
        let mut subs: Vec<_> = main.into_iter().collect();
        while let Some(stash) = stashes.pop() {
            let Some(package) = self.values.package(stash) else { continue };
            roots.add(Root::Global(format!("%{package}::")), stash);
            for (name, value) in self.values.symbols(stash) {
                let head = self.values.head(value);
                if name.ends_with("::") && head.is_glob() {
                    let inner = self.values.reader.pointer(head.data + SLOT_HASH);
                    stashes
                        .extend((seen.len() < MAX_PACKAGES && seen.insert(inner)).then_some(inner));
                } else if is_identifier(&name) && !roots.is_full() {
                    for (sigil, value) in self.slots(value) {
                        roots.add(Root::Global(format!("{sigil}{package}::{name}")), value);
                        subs.extend((sigil == "&").then(|| (format!("{package}::{name}"), value)));
                    }
                }
            }
        }
        for (scope, code) in &subs {
            self.add_lexicals(scope, *code, &mut roots);
        }
        if let Some(code) = self.interpreter.main_code {
            roots.add(Root::Global("the main program".into()), code);
        }
        roots
    }

    /// The values that a symbol stands for, without those that it imports from another package.
    fn slots(&mut self, symbol: u64) -> Vec<(&'static str, u64)> {
        let head = self.values.head(symbol);
        if !head.is_glob() {
            // A sub or a constant may do without a glob.
            return head.is_reference().then_some(("&", head.data)).into_iter().collect();
        }
        let reader = &mut self.values.reader;
        let imports = reader.word(head.body + GLOB_FLAGS);
        let own = SLOTS.into_iter().filter(|(_, _, imported)| imports & imported == 0);
        let slots = own.map(|(sigil, offset, _)| (sigil, reader.pointer(head.data + offset)));
        slots.filter(|&(_, value)| value != 0).collect()
    }

    fn add_lexicals(&mut self, scope: &str, code: u64, roots: &mut Roots) {
        let code = self.values.head(code);
        let (names, pads) = if code.is(PVCV) { self.values.pads(&code) } else { return };
        for pad in pads {
            let pad = self.values.head(pad);
            let length = if pad.is(PVAV) { self.values.length(pad.body, pad.data) } else { 0 };
            let reader = &mut self.values.reader;
            // The list has the index of its last name, and then the names' array.
            let count = length.min(reader.word(names).wrapping_add(1)).min(MAX_LEXICALS);
            let array = reader.pointer(names + WORD);
            for index in 1..count {
                let name = reader.pointer(array + index * WORD);
                // A name has its text, and then the package of an `our` variable.
                let text = reader.c_name_at(name).filter(|_| reader.word(name + WORD) == 0);
                if let Some(variable) = text.filter(|text| text.get(1..).is_some_and(is_identifier))
                {
                    let root = Root::Lexical { scope: scope.into(), variable };
                    roots.add(root, reader.pointer(pad.data + index * WORD));
                }
            }
        }
    }
}
