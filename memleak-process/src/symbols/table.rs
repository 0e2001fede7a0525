//! Turns stacks into a snapshot's tables of modules and frames, and gives each its `id` and `key`.

use std::collections::BTreeMap;
use std::ops::Range;

use memleak_common::source::SourceFrame;
use memleak_common::stack::{Frame, ModuleId};
use memleak_report::model::{self, Address, SiteHash};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::lookup::Call;
use super::module::Module;
use super::names;

#[derive(Debug, Default)]
pub struct Named {
    pub modules: Vec<model::Module>,
    pub frames: Vec<model::Frame>,
    pub stacks: Vec<NamedStack>,
    /// Why names are missing.
    pub diagnostics: Vec<model::FileDiagnostic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedStack {
    /// Shared only by stacks with the very same frames.
    pub id: SiteHash,
    pub key: SiteHash,
    /// Into `frames`, innermost first, inlined calls included.
    pub frames: Vec<usize>,
}

/// One machine frame: its entries in the table, and what it adds to the two hashes.
struct Expanded {
    frames: Range<usize>,
    id: u64,
    /// One for each entry, so that the key does not depend on what the compiler chose to inline.
    keys: Vec<u64>,
}

pub fn build(
    stacks: &[&[Frame]],
    modules: &BTreeMap<ModuleId, &Module>,
    source: &dyn Fn(Frame) -> Option<SourceFrame>,
) -> Named {
    let mut named = Named::default();
    let mut expanded = FxHashMap::default();
    for stack in stacks {
        let (mut id, mut key, mut frames) = (0, 0, Vec::with_capacity(stack.len()));
        for &frame in *stack {
            let module = modules.get(&frame.module()).copied();
            let frame = expanded.entry(frame).or_insert_with(|| match frame.module() {
                ModuleId::SOURCE => named.add_source(frame, source(frame)),
                _ => named.expand(frame, module),
            });
            id = mix(id, frame.id);
            key = frame.keys.iter().copied().fold(key, mix);
            frames.extend(frame.frames.clone());
        }
        named.stacks.push(NamedStack { id: SiteHash(id), key: SiteHash(key), frames });
    }
    separate_ids(stacks, &mut named.stacks);
    named
}

/// Two compilations of one JIT function, or two copies of one library, hash alike.
fn separate_ids(stacks: &[&[Frame]], named: &mut [NamedStack]) {
    let mut order: Vec<_> = (0..stacks.len()).collect();
    order.sort_unstable_by_key(|&i| (named[i].id, stacks[i]));
    let mut taken = FxHashSet::default();
    for same in order.chunk_by(|&a, &b| stacks[a] == stacks[b]) {
        let mut id = named[same[0]].id;
        if !taken.insert(id) {
            id.0 = stacks[same[0]].iter().map(|frame| frame.0).fold(id.0, mix);
        }
        same.iter().for_each(|&i| named[i].id = id);
    }
}

impl Named {
    fn add_source(&mut self, frame: Frame, source: Option<SourceFrame>) -> Expanded {
        let named = source.as_ref().map(super::interpreted::frame).unwrap_or_default();
        let key = hash(named.function.as_deref().unwrap_or_default().as_bytes(), 0);
        self.frames.push(named);
        Expanded { frames: self.frames.len() - 1..self.frames.len(), id: frame.0, keys: vec![key] }
    }

    fn expand(&mut self, frame: Frame, module: Option<&Module>) -> Expanded {
        let index = module.map(|module| {
            self.modules.iter().position(|known| *known == module.described).unwrap_or_else(|| {
                self.modules.push(module.described.clone());
                self.modules.len() - 1
            })
        });
        let place = module.and_then(|module| module.place(frame.offset()));
        let nameless = [Call::default()];
        let calls = place.map(|place| &place.calls[..]).filter(|calls| !calls.is_empty());
        let calls = calls.unwrap_or(&nameless);

        let first = self.frames.len();
        self.frames.extend(calls.iter().enumerate().map(|(depth, call)| model::Frame {
            function: call.function.clone(),
            file: call.file.clone(),
            line: call.line,
            module: index,
            offset: Address(frame.offset()),
            inlined: depth + 1 < calls.len(),
            guessed: frame.guessed(),
            interpreter: None,
        }));

        let (module_id, module_key) = module.map_or((0, 0), |module| (module.id, module.key));
        let movable = place.filter(|_| module.is_some_and(Module::moves));
        let id = match movable.and_then(|place| Some((place.symbol()?, place.offset))) {
            Some((name, offset)) => mix(hash(name.as_bytes(), module_id), offset),
            None => mix(module_id, frame.offset()),
        };
        let stable = match module.and_then(Module::perf_map) {
            Some(_) => names::stable_jit_function,
            None => names::stable_function,
        };
        let key =
            |call: &Call| hash(call.function.as_deref().map_or("", stable).as_bytes(), module_key);
        Expanded { frames: first..self.frames.len(), id, keys: calls.iter().map(key).collect() }
    }
}

fn mix(seed: u64, word: u64) -> u64 {
    hash(&word.to_le_bytes(), seed)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::{ModuleKind, Symbols};
    use super::*;
    use crate::procfs::Access;

    #[test]
    fn jit_frames_are_named_as_the_map_grows_and_after_it_is_gone() {
        let symbols = Symbols::start();
        let access = Access::of(std::process::id()).unwrap();
        symbols.add_module(ModuleId(1), ModuleKind::Jit { access });
        let stacks = [0x1004, 0x2004, 0x3008, 0x1004].map(|at| [Frame::new(ModuleId(1), at)]);
        let stacks = stacks.each_ref().map(|stack| &stack[..]);
        let named = symbols.name(&stacks);
        assert!(named.frames.iter().all(|frame| frame.function.is_none()));
        assert!(named.diagnostics[0].to_string().contains("--perf-basic-prof"), "{named:?}");

        let path = format!("/tmp/perf-{}.map", std::process::id());
        let mut map = std::fs::File::create(&path).unwrap();
        writeln!(map, "1000 10 JS:*leak a.js:1:1").unwrap();
        let named = symbols.name(&stacks);
        std::fs::remove_file(path).unwrap();
        assert_eq!(named.frames[0].function.as_deref(), Some("JS:*leak a.js:1:1"));
        assert_eq!((&named.frames[1].function, named.diagnostics.len()), (&None, 0));

        writeln!(map, "2000 10 JS:*leak a.js:1:1\n3000 10 JS:~leak a.js:1:1").unwrap();
        let [a, b, c, again] = &symbols.name(&stacks).stacks[..] else { panic!() };
        assert!(a.key == b.key && a.key == c.key);
        assert!(a.id != b.id && a.id != c.id && a.id == named.stacks[0].id && a == again);
    }

    #[test]
    fn a_frame_of_an_unknown_module_keeps_its_address() {
        let frame = Frame::new(ModuleId::UNKNOWN, 0x1234).with_guessed(true);
        let named = Symbols::start().name(&[&[frame], &[]]);
        let expected =
            model::Frame { offset: Address(0x1234), guessed: true, ..Default::default() };
        assert_eq!(named.frames, [expected]);
        assert!(named.modules.is_empty() && named.stacks[1].frames.is_empty());
    }
}
