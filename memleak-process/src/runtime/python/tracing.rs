//! CPython, as the probes see it.

use memleak_common::source::python::{self as probes, ABSENT};
use memleak_common::source::{self, Language};
use memleak_report::model::Runtime;
use zerocopy::FromZeros;

use super::classes::Classes;
use super::interpreter::{self, Interpreter};
use super::layout::Layout;
use super::values::Values;
use crate::memory::{Memory, RangeSet, WORD};
use crate::runtime::reader::{Reader, pointer};
use crate::runtime::tracing::Hook::{
    Frees, FreesThrough, Returns, ReturnsInCallersOf, ReturnsThrough,
};
use crate::runtime::tracing::{Family, Hook, Names, Tracing};
use crate::runtime::{Exports, Recognised};

pub const TRACING: Tracing = Tracing {
    runtime: Runtime::Python,
    eval_loop: "_PyEval_EvalFrameDefault",
    families: FAMILIES,
    describe,
    type_of,
    type_names,
};

/// A type's `tp_dealloc`, which also sees the objects that it keeps for reuse.
const DEALLOCATES: Hook = FreesThrough(48);
/// A type's `tp_new`.
const CONSTRUCTS: Hook = ReturnsThrough(312);

/// An optimised build has pymalloc inlined into every constructor, so those are probed instead.
const FAMILIES: &[Family] = &[
    Family {
        type_name: None,
        functions: &[
            ("PyType_GenericAlloc", Returns),
            ("PyBaseObject_Type", CONSTRUCTS),
            ("_PyType_AllocNoTrack", Returns),
            ("_PyObject_New", Returns),
            ("_PyObject_NewVar", Returns),
            ("_PyObject_GC_New", Returns),
            ("_PyObject_GC_NewVar", Returns),
            ("PyObject_GC_Del", Frees(0)),
            ("PyObject_Free", Frees(0)),
        ],
    },
    Family {
        type_name: Some("str"),
        functions: &[
            ("PyUnicode_New", Returns),
            ("PyUnicode_FromFormat", Returns),
            ("PyUnicode_FromString", Returns),
            ("PyUnicode_Concat", Returns),
            ("PyUnicode_Substring", Returns),
            ("PyUnicode_Format", Returns),
            ("PyUnicode_Decode", Returns),
            ("PyUnicode_DecodeUTF8", Returns),
            ("_PyUnicode_JoinArray", Returns),
            ("_PyUnicodeWriter_Finish", Returns),
            ("PyUnicode_Type", DEALLOCATES),
        ],
    },
    Family {
        type_name: Some("bytes"),
        functions: &[
            ("PyBytes_FromStringAndSize", Returns),
            ("PyUnicode_AsEncodedString", Returns),
            ("PyNumber_Add", Returns),
            ("PyNumber_Multiply", Returns),
            ("PyBytes_Type", DEALLOCATES),
        ],
    },
    Family {
        type_name: Some("dict"),
        functions: &[
            ("PyDict_New", Returns),
            ("PyDict_Copy", Returns),
            ("_PyDict_NewPresized", Returns),
            ("_PyDict_FromItems", Returns),
            ("BUILD_MAP", ReturnsInCallersOf("_PyObject_GC_New")),
            ("_Py_BuildMap_StackRefSteal", Returns),
            ("PyType_GenericAlloc", Returns),
            ("PyDict_Type", DEALLOCATES),
        ],
    },
    Family {
        type_name: Some("list"),
        functions: &[
            ("PyList_New", Returns),
            ("_PyList_FromArraySteal", Returns),
            ("_PyList_FromStackRefStealOnSuccess", Returns),
            ("PyType_GenericAlloc", Returns),
            ("PyList_Type", DEALLOCATES),
        ],
    },
    Family {
        type_name: Some("tuple"),
        functions: &[
            ("PyTuple_New", Returns),
            ("PyTuple_Pack", Returns),
            ("PyList_AsTuple", Returns),
            ("BUILD_TUPLE", ReturnsInCallersOf("_PyObject_GC_NewVar")),
            ("_PyTuple_FromArraySteal", Returns),
            ("_PyTuple_FromStackRefStealOnSuccess", Returns),
            ("PyTuple_Type", DEALLOCATES),
        ],
    },
    // The eval loop makes and frees these itself.
    Family { type_name: Some("int"), functions: &[] },
    Family { type_name: Some("float"), functions: &[] },
];

fn describe(memory: &dyn Memory, exports: &Exports) -> Recognised<source::Interpreter> {
    let addresses = ["_PyRuntime", "PyCode_Type", "PyUnicode_Type"].map(|it| exports.address(it));
    let [Some(runtime), Some(code_type), Some(str_type)] = addresses else { return Ok(None) };
    let layout = interpreter::layout(memory, exports)?;
    let offsets = offsets(memory, runtime, &layout).ok_or(interpreter::wrong_layout(&layout))?;
    let python = probes::Layout { code_type, str_type, ..offsets };
    Ok(Some(source::Interpreter { language: Language::PYTHON, python, ..FromZeros::new_zeroed() }))
}

fn offsets(memory: &dyn Memory, runtime: u64, layout: &Layout) -> Option<probes::Layout> {
    let by_version = |offsets: [u16; 7]| offsets[usize::from(layout.minor - 9)];
    // Since 3.13 `_PyRuntime` begins with a table of the offsets that patch releases change.
    let published = |place: u64| u16::try_from(memory.word(runtime + place)).ok();
    let (interpreters, interpreter_threads) = match layout.minor {
        9 | 10 => (32, 8),
        11 => (40, 16),
        12 => (40, 72),
        _ if memory.word(runtime).to_le_bytes() != *b"xdebugpy" => return None,
        _ => (published(40)?, published(72)?),
    };
    let (first, second) = layout.thread_frame;
    Some(probes::Layout {
        // The pointer to the main interpreter follows that to the newest.
        interpreter: runtime + u64::from(interpreters) + WORD,
        minor: layout.minor.into(),
        interpreter_threads,
        thread_id: by_version([176, 176, 152, 136, 152, 152, 176]),
        thread_frame: [first as u16, second.map_or(ABSENT, |second| second as u16)],
        frame_previous: layout.frame_previous as u16,
        frame_code: layout.frame_code as u16,
        frame_instruction: by_version([104, 96, 56, 56, 56, 56, 56]),
        frame_entry: by_version([ABSENT, ABSENT, 68, 70, 70, 74, 74]),
        code_name: layout.code_name as u16,
        code_file: by_version([104, 104, 112, 112, 112, 112, 112]),
        code_first_line: by_version([40, 40, 72, 68, 68, 68, 68]),
        code_line_table: by_version([120, 120, 136, 136, 136, 136, 136]),
        code_instructions: by_version([ABSENT, ABSENT, 184, 192, 200, 208, 208]),
        code_first_traceable: by_version([ABSENT, ABSENT, 168, 176, 184, 192, 192]),
        ascii_text: layout.ascii_text as u16,
        compact_text: layout.compact_text as u16,
        ..FromZeros::new_zeroed()
    })
}

/// In place of its count a freed object has 0, or a link to the next free block.
fn type_of(memory: &dyn Memory, object: u64) -> Option<u64> {
    let [count, r#type] = memory.recent_words(object);
    (count as u32 != 0 && count >> 32 & 0xffff == 0).then_some(r#type)
}

fn type_names(memory: &dyn Memory, types: &[u64]) -> Option<Names> {
    let Interpreter { layout, types: builtin, .. } =
        Interpreter::recognise(memory, &Exports::read(memory)).ok()??;
    let values = Values { reader: Reader::new(memory), layout, types: builtin };
    let mut classes = Classes::new(values, RangeSet::default());
    let name = |&address: &u64| {
        let class = classes.class(pointer(address))?;
        classes.groups.type_name(class.kind).map(String::from)
    };
    Some(types.iter().map(name).collect())
}
