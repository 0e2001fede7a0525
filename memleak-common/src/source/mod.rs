//! Source frames: the functions and lines that an interpreter is running.

pub mod lines;
pub mod perl;
pub mod python;

/// The bytes that are kept of a name or a path.
pub const NAME_BYTES: usize = 184;
/// The entries of the probes' cache of source frames.
pub const CACHE_ENTRIES: u32 = 1 << 14;

plain! {
    pub struct Language(pub u16);

    /// The value of `INTERPRETERS`: where one process's interpreter keeps its frames.
    pub struct Interpreter {
        /// The start and end of each piece of the function that runs code. The frames that one
        /// call of it is running go into the stack just inside that call.
        pub eval_loop: [[u64; 2]; 4],
        pub language: Language,
        pub _pad: [u16; 3],
        pub python: python::Layout,
        pub perl: perl::Layout,
    }

    /// How many bytes a letter takes. CPython's strings have 1, 2 or 4.
    pub struct Width(pub u16);

    pub struct Name {
        /// Of `bytes`.
        pub length: u16,
        pub width: Width,
        /// The start has been left out.
        pub is_cut: u32,
        pub bytes: [u8; NAME_BYTES],
    }

    /// What kind of code a frame runs.
    pub struct Scope(pub u16);

    /// The value of `SOURCE_FRAMES`, by the [`Frame`](crate::stack::Frame) that is its hash. The
    /// probe copies the names, so they outlast the code and the process.
    pub struct SourceFrame {
        /// 0 if it is not known.
        pub line: u32,
        pub language: Language,
        pub scope: Scope,
        pub package: Name,
        pub function: Name,
        pub file: Name,
    }
}

impl Language {
    pub const NONE: Self = Self(0);
    pub const PYTHON: Self = Self(1);
    pub const PERL: Self = Self(2);
}

impl Width {
    /// UTF-8, or else Latin-1.
    pub const VARYING: Self = Self(0);
}

impl Scope {
    pub const FUNCTION: Self = Self(0);
    /// These two have no name of their own.
    pub const MAIN_PROGRAM: Self = Self(1);
    pub const EVAL: Self = Self(2);
}
