//! Where CPython keeps things. The offsets are those of every 64-bit little-endian build.

/// `PyObject` and `PyVarObject`.
pub const OB_TYPE: u64 = 8;
pub const OB_SIZE: u64 = 16;

/// `PyTypeObject`.
pub const TP_NAME: u64 = 24;
pub const TP_BASICSIZE: u64 = 32;
pub const TP_ITEMSIZE: u64 = 40;
pub const TP_FLAGS: u64 = 168;
pub const TP_WEAKLISTOFFSET: u64 = 208;
pub const TP_BASE: u64 = 256;
pub const TP_DICT: u64 = 264;
pub const TP_DICTOFFSET: u64 = 288;

/// Bits of `tp_flags`.
pub const INLINE_VALUES: u64 = 1 << 2;
pub const MANAGED_WEAKREF_OR_DICT: u64 = 3 << 3;
pub const HEAP_TYPE: u64 = 1 << 9;
pub const READY: u64 = 1 << 12;
pub const HAVE_GC: u64 = 1 << 14;
pub const LONG_SUBCLASS: u64 = 1 << 24;
pub const LIST_SUBCLASS: u64 = 1 << 25;
pub const BYTES_SUBCLASS: u64 = 1 << 27;
pub const UNICODE_SUBCLASS: u64 = 1 << 28;
pub const DICT_SUBCLASS: u64 = 1 << 29;
pub const TYPE_SUBCLASS: u64 = 1 << 31;

pub const LIST_ITEMS: u64 = 24;
pub const LIST_END: u64 = 40;
pub const DICT_KEYS: u64 = 32;
pub const DICT_VALUES: u64 = 40;
pub const DICT_END: u64 = 48;
/// The number of entries in a dictionary's keys, since 3.11.
pub const KEYS_COUNT: u64 = 24;
/// How far before an instance the pointer to its dictionary lies, since 3.11.
pub const MANAGED_DICT: u64 = 24;
pub const STR_STATE: u64 = 32;
pub const MODULE_DICT: u64 = 16;
pub const CELL_VALUE: u64 = 16;
pub const WEAKREF_CALLBACK: u64 = 24;
/// A deque's first and last block, and then the first and last index in those.
pub const DEQUE_ENDS: u64 = 24;
/// A block has a link, so many items, and a link.
pub const DEQUE_BLOCK_ITEMS: u64 = 64;

/// `PyThreadState`.
pub const THREAD_PREVIOUS: u64 = 0;
pub const THREAD_NEXT: u64 = 8;
pub const THREAD_INTERPRETER: u64 = 16;

/// The offsets that differ between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// 11 for Python 3.11.
    pub minor: u8,
    pub type_qualname: u64,
    pub tuple_items: u64,
    /// Where the text starts in an ASCII string, and in any other.
    pub ascii_text: u64,
    pub compact_text: u64,
    /// Where the values start in a split dictionary's array.
    pub split_values: u64,
    pub function_code: u64,
    pub function_closure: u64,
    /// The qualified name, where code objects have one.
    pub code_name: u64,
    /// A tuple that starts with the names of the locals, and one that ends with the captured ones.
    pub code_locals: u64,
    pub code_captured: u64,
    /// From a thread's state to its innermost frame: one pointer, or two in a row.
    pub thread_frame: (u64, Option<u64>),
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_globals: u64,
    pub frame_locals: u64,
    /// How far before the collector's generations its switch lies.
    pub collector_enabled: u64,
}

impl Layout {
    pub const SUPPORTED: &str = "3.9 to 3.15";

    /// Each version is stated by what it changed.
    pub fn of(minor: u8) -> Option<Self> {
        let before = || Self::of(minor - 1).map(|layout| Self { minor, ..layout });
        Some(match minor {
            9 => Self {
                minor,
                type_qualname: 856,
                tuple_items: 24,
                ascii_text: 48,
                compact_text: 72,
                split_values: 0,
                function_code: 16,
                function_closure: 48,
                code_name: 112,
                code_locals: 72,
                code_captured: 80,
                thread_frame: (24, None),
                frame_previous: 24,
                frame_code: 32,
                frame_globals: 48,
                frame_locals: 360,
                collector_enabled: 12,
            },
            10 => Self {
                type_qualname: 864,
                function_code: 48,
                function_closure: 72,
                frame_locals: 352,
                ..before()?
            },
            11 => Self {
                code_name: 128,
                code_locals: 96,
                code_captured: 96,
                thread_frame: (56, Some(8)),
                frame_previous: 48,
                frame_globals: 8,
                frame_locals: 72,
                ..before()?
            },
            12 => Self {
                type_qualname: 872,
                ascii_text: 40,
                compact_text: 56,
                thread_frame: (56, Some(0)),
                frame_previous: 8,
                frame_code: 0,
                frame_globals: 24,
                ..before()?
            },
            13 => Self { split_values: 8, thread_frame: (72, None), ..before()? },
            14 => Self { tuple_items: 32, frame_locals: 80, ..before()? },
            15 => Self { type_qualname: 880, collector_enabled: 8, ..before()? },
            _ => return None,
        })
    }
}
