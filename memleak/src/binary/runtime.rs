//! Which language runtime a file is, since that decides what its heap calls can show.

use super::elf::{Elf, Symbols};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Python,
    Perl,
    V8,
    Go,
    Jvm,
    DotNet,
}

/// A symbol that only that runtime exports.
const SIGNS: [(&str, Runtime); 5] = [
    ("PyObject_Malloc", Runtime::Python),
    ("perl_run", Runtime::Perl),
    ("_ZN2v87Isolate10GetCurrentEv", Runtime::V8),
    ("JNI_CreateJavaVM", Runtime::Jvm),
    ("coreclr_initialize", Runtime::DotNet),
];

/// musl's shared library exports the first, and a static program has the second.
pub(super) const MUSL_SIGNS: &[&str] = &["_dl_debug_addr", "__init_tp"];

impl Runtime {
    /// The names that [`Self::of`] needs looked up.
    pub(super) fn signs() -> impl Iterator<Item = &'static str> {
        SIGNS.iter().map(|&(sign, _)| sign)
    }

    pub(super) fn of(elf: &Elf, symbols: &Symbols) -> Option<Self> {
        let by_sign = SIGNS.iter().find(|(sign, _)| symbols.contains_key(*sign));
        if elf.is_go { Some(Self::Go) } else { by_sign.map(|&(_, runtime)| runtime) }
    }
}
