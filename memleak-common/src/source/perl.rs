//! What the probes must know of a Perl that is built with threads.

/// A value's head.
pub const HEAD_COUNT: u64 = 8;
pub const HEAD_FLAGS: u64 = 12;
pub const HEAD_DATA: u64 = 16;

/// A value's type, which is the low byte of its flags, and other flags.
pub const PVGV: u8 = 9;
pub const PVHV: u8 = 12;
pub const PVCV: u8 = 13;
pub const IS_REFERENCE: u32 = 0x800;
pub const IS_BLESSED: u32 = 0x10_0000;
pub const HASH_HAS_AUX: u32 = 0x200_0000;

/// Fields of bodies.
pub const HASH_MAX: u64 = 24;
pub const HASH_AUX: u64 = 32;
pub const AUX_NAME_COUNT: u64 = 28;
pub const GLOB_NAME: u64 = 32;
pub const GLOB_STASH: u64 = 40;
pub const CODE_STASH: u64 = 32;
pub const CODE_GLOB: u64 = 56;
pub const CODE_FLAGS: u64 = 92;
/// The sub has its name in place of a glob.
pub const CODE_IS_NAMED: u32 = 0x8000;

/// A statement.
pub const COP_LINE: u64 = 36;
pub const COP_FILE: u64 = 48;

/// A stack of contexts. Sort blocks, ties and signal handlers each get one of their own.
pub const STACK_CONTEXTS: u64 = 8;
pub const STACK_PREVIOUS: u64 = 16;
pub const STACK_TOP: u64 = 32;

/// A context: a block, a loop, a sub or an `eval`. Its first byte has its type and flags.
pub const CONTEXT_SIZE: u64 = 104;
pub const CONTEXT_CALLER: u64 = 16;
/// Null if the code was called from C.
pub const CONTEXT_RETURN: u64 = 48;
pub const CONTEXT_CODE: u64 = 72;
pub const CONTEXT_OF_SUB: u8 = 9;
pub const CONTEXT_OF_EVAL: u8 = 11;
pub const CONTEXT_IS_EVAL_BLOCK: u8 = 0xc0;

plain! {
    /// An address, and then offsets.
    pub struct Layout {
        /// Of the pointer to the first interpreter, which starts with its stack pointer.
        pub interpreter: u64,
        pub current_statement: u16,
        pub current_stack: u16,
        /// Whether a stash's name is in its body, rather than after its buckets.
        pub has_aux_in_body: u16,
        pub _pad: u16,
    }
}
