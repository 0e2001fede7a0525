//! What the probes must know of CPython.

/// The same in every version.
pub const OB_TYPE: u64 = 8;
pub const OB_SIZE: u64 = 16;
pub const STR_STATE: u64 = 32;
pub const BYTES_DATA: u64 = 32;
pub const THREAD_NEXT: u64 = 8;
pub const THREAD_INTERPRETER: u64 = 16;

/// Bits of a string's state.
pub const STR_IS_COMPACT: u64 = 1 << 5;
pub const STR_IS_ASCII: u64 = 1 << 6;

/// Stands for a field that a version lacks.
pub const ABSENT: u16 = u16::MAX;

plain! {
    /// Three addresses, and then offsets.
    pub struct Layout {
        /// Of the pointer to the main interpreter.
        pub interpreter: u64,
        pub code_type: u64,
        pub str_type: u64,
        /// 11 for Python 3.11.
        pub minor: u16,
        pub interpreter_threads: u16,
        /// The thread's `pthread_t`.
        pub thread_id: u16,
        /// To the innermost frame: one pointer, or two in a row.
        pub thread_frame: [u16; 2],
        pub frame_previous: u16,
        pub frame_code: u16,
        /// An index before 3.11, and since then a pointer.
        pub frame_instruction: u16,
        /// The byte that marks where a call from C began: `is_entry` in 3.11, and later `owner`.
        pub frame_entry: u16,
        pub code_name: u16,
        pub code_file: u16,
        pub code_first_line: u16,
        pub code_line_table: u16,
        pub code_instructions: u16,
        /// Tracebacks leave out a frame that has not reached this instruction.
        pub code_first_traceable: u16,
        pub ascii_text: u16,
        pub compact_text: u16,
        pub _pad: [u16; 3],
    }
}
