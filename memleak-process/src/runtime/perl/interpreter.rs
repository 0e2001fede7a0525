//! Finds Perl in a process, and tests its layout.

use super::layout::*;
use super::values::Values;
use crate::memory::{Memory, WORD};
use crate::runtime::reader::{Reader, pointer};
use crate::runtime::{Exports, Recognised, Unsupported};

/// A little more than any version's interpreter has.
const STATE_WORDS: usize = 640;
/// Without threads, the interpreter's fields are globals.
const GLOBALS: [&str; 4] = ["PL_sv_arenaroot", "PL_body_arenas", "PL_defstash", "PL_main_cv"];

/// The first interpreter of a process, with a layout that its own values have confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interpreter {
    pub layout: Layout,
    /// The newest arena of heads, and the newest list of the other arenas.
    pub head_arenas: u64,
    pub body_arenas: u64,
    /// `%main::`
    pub main_stash: u64,
    /// The main program, as a sub.
    pub main_code: Option<u64>,
}

impl Interpreter {
    pub fn recognise(memory: &dyn Memory, exports: &Exports) -> Recognised<Self> {
        let Some(layout) = layout(memory, exports)? else { return Ok(None) };
        let state = exports.address("PL_curinterp").map_or(0, |at| memory.word(at));
        if state == 0 {
            return Ok(None);
        }
        let globals = GLOBALS.iter().filter_map(|name| exports.address(name));
        let mut fields: Vec<_> = globals.map(|address| memory.word(address)).collect();
        if fields.is_empty() {
            fields.extend(memory.words::<STATE_WORDS>(state));
        }
        fields.retain(|&field| memory.region_at(field).is_some());
        let values = Values { reader: Reader::new(memory), layout };
        let (runtime, version) = ("Perl", format!("5.{}", layout.minor));
        Self::find(values, &fields).map(Some).ok_or(Unsupported::Layout { runtime, version })
    }

    /// The fields move with the version and the build's options, so they go by what they point to.
    fn find(mut values: Values, fields: &[u64]) -> Option<Self> {
        let mut field = |is_it: fn(&mut Values, u64) -> bool| {
            fields.iter().copied().find(|&field| is_it(&mut values, field))
        };
        Some(Self {
            head_arenas: field(|values, arena| values.reader.word(arena + WORD) == ARENA_HEADS)?,
            body_arenas: field(|values, list| arena_count(values.reader.word(list + WORD)) > 0)?,
            main_stash: field(|values, stash| values.package(stash).is_some_and(|n| n == "main"))?,
            main_code: field(|values, code| {
                let head = values.head(code);
                head.is(PVCV)
                    && values.reader.u32(head.body + CODE_FLAGS) & CODE_RUNS_ONCE != 0
                    && pointer(values.reader.word(head.body + CODE_OUTSIDE)) == 0
            }),
            layout: values.layout,
        })
    }
}

pub(super) fn layout(memory: &dyn Memory, exports: &Exports) -> Recognised<Layout> {
    let Some(major) = exports.address("PL_revision") else { return Ok(None) };
    let Some(minor) = exports.address("PL_version") else { return Ok(None) };
    let (major, minor) = (memory.word(major) as u8, memory.word(minor) as u8);
    let (runtime, version) = ("Perl", format!("{major}.{minor}"));
    let layout = Layout::of(minor).filter(|_| major == 5);
    layout.map(Some).ok_or(Unsupported::Version { runtime, version, supported: Layout::SUPPORTED })
}

/// A list of arenas has the next list, then its room and its length in one word, then the arenas.
/// Zero if `word` is not that word.
pub(super) fn arena_count(word: u64) -> u64 {
    let (room, length) = (word & 0xffff_ffff, word >> 32);
    if matches!(room, 169 | 170) && length <= room { length } else { 0 }
}
