//! C++ symbols that could not be demangled whole. What defeats the demangler is nearly always an
//! expression in a return type, which a short name does not need.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use super::ELLIPSIS;

/// Back-references let a short symbol expand without end.
const MAX_BYTES: usize = 16 << 10;

/// The name that a symbol begins with, and as much of its signature as can be read.
pub fn without_signature(symbol: &str) -> Option<String> {
    symbol.starts_with("_Z").then_some(())?;
    let (parsed, _unread) = Symbol::with_tail(symbol.as_bytes()).ok()?;
    let mut name = Bounded(String::new());
    match parsed.structured_demangle(&mut name, &DemangleOptions::new().no_return_type()) {
        // With no parameters before it, the qualifier would stay.
        Ok(()) => Some(name.0.trim_end_matches(" const").into()),
        Err(_) if name.0.is_empty() => None,
        Err(_) => Some(name.0 + ELLIPSIS),
    }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0 += text;
        Ok(())
    }
}
