//! Finds CPython in a process, and tests its layout.

use super::layout::*;
use super::values::Values;
use crate::memory::{Memory, WORD};
use crate::runtime::reader::Reader;
use crate::runtime::{Exports, Recognised, Unsupported};

/// The interpreters' list is this near the start of `_PyRuntime`.
const RUNTIME_WORDS: u64 = 256;
/// The threads' list, the collector and `sys` are this near the start of an interpreter's state.
const STATE_WORDS: u64 = 1280;
/// A list head of two words, a threshold and a count.
const GENERATION: u64 = 24;

/// The main interpreter of a process, with a layout that its own objects have confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interpreter {
    pub layout: Layout,
    pub types: BuiltinTypes,
    /// The address of the pointer to the newest thread's state.
    pub threads: u64,
    /// The dictionary of the module `sys`.
    pub sys: u64,
    /// False after `gc.disable()`.
    pub collects: bool,
}

/// The addresses of type objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BuiltinTypes {
    pub r#type: u64,
    pub str: u64,
    pub tuple: u64,
    pub dict: u64,
    pub module: u64,
    pub function: u64,
    pub code: u64,
    pub cell: u64,
}

impl Interpreter {
    pub fn recognise(memory: &dyn Memory, exports: &Exports) -> Recognised<Self> {
        let Some(r#type) = exports.address("PyType_Type") else { return Ok(None) };
        let layout = layout(memory, exports)?;
        if memory.word(r#type + TP_FLAGS) & READY == 0 {
            return Ok(None);
        }
        let found = Self::find(memory, exports, layout, r#type);
        found.map(Some).ok_or_else(|| wrong_layout(&layout))
    }

    fn find(memory: &dyn Memory, exports: &Exports, layout: Layout, r#type: u64) -> Option<Self> {
        let types = BuiltinTypes {
            r#type,
            str: exports.address("PyUnicode_Type")?,
            tuple: exports.address("PyTuple_Type")?,
            dict: exports.address("PyDict_Type")?,
            module: exports.address("PyModule_Type")?,
            function: exports.address("PyFunction_Type")?,
            code: exports.address("PyCode_Type")?,
            cell: exports.address("PyCell_Type")?,
        };
        let mut values = Values { reader: Reader::new(memory), layout, types };
        let reader = &mut values.reader;
        let is_as_expected = reader.word(r#type + OB_TYPE) == r#type
            && reader.c_name_at(r#type + TP_NAME)? == "type"
            && reader.word(types.tuple + TP_BASICSIZE) == layout.tuple_items;
        is_as_expected.then_some(())?;

        // These structures change even between patch releases, so their fields go by their shape.
        let runtime = exports.address("_PyRuntime")?;
        let states: Vec<_> = fields(runtime, RUNTIME_WORDS).map(|at| reader.pointer(at)).collect();
        // The pointer to the main interpreter follows that to the newest.
        states.into_iter().rev().filter(|&at| memory.region_at(at).is_some()).find_map(|state| {
            let reader = &mut values.reader;
            let threads = fields(state, STATE_WORDS).find(|&field| {
                let thread = reader.pointer(field);
                reader.word(thread + THREAD_INTERPRETER) == state
                    && reader.word(thread + THREAD_PREVIOUS) == 0
            })?;
            let collects = collects(reader, state, &layout);
            let sys = fields(state, STATE_WORDS).find_map(|field| {
                let dict = values.reader.pointer(field);
                (values.module_name(dict)? == "sys").then_some(dict)
            })?;
            Some(Self { layout, types, threads, sys, collects })
        })
    }
}

pub(super) fn wrong_layout(layout: &Layout) -> Unsupported {
    Unsupported::Layout { runtime: "Python", version: format!("3.{}", layout.minor) }
}

pub(super) fn layout(memory: &dyn Memory, exports: &Exports) -> Result<Layout, Unsupported> {
    let has = |symbol| exports.address(symbol).is_some();
    let unknown =
        |version| Unsupported::Version { runtime: "Python", version, supported: Layout::SUPPORTED };
    // Versions before 3.11 state theirs only in code, but each added functions.
    let [_, _, minor, major, ..] = match exports.address("Py_Version") {
        Some(version) => memory.word(version).to_le_bytes(),
        None if has("Py_NewRef") => 0x030a_0000_u64.to_le_bytes(),
        None if has("PyCMethod_New") => 0x0309_0000_u64.to_le_bytes(),
        None => return Err(unknown("3.8 or older".into())),
    };
    if has("_Py_MergeZeroLocalRefcount") {
        return Err(Unsupported::FreeThreaded);
    }
    Layout::of(minor).filter(|_| major == 3).ok_or_else(|| unknown(format!("{major}.{minor}")))
}

fn fields(start: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |index| start + index * WORD)
}

/// The generations are three circular lists in a row. If they cannot be found, as while they
/// change, the answer is the default.
fn collects(reader: &mut Reader, state: u64, layout: &Layout) -> bool {
    let generations = fields(state, STATE_WORDS).skip(2).find(|&first| {
        [first, first + GENERATION, first + 2 * GENERATION].into_iter().all(|head| {
            let next = reader.pointer(head) & !3;
            reader.word(next + WORD) & !3 == head
        })
    });
    generations.is_none_or(|first| {
        let threshold = reader.u32(first + 2 * WORD);
        reader.u32(first - layout.collector_enabled) != 0 && threshold != 0
    })
}
