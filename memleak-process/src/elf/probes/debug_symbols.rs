//! The symbols of a stripped file, from its debug file.

use std::fs::File;

use anyhow::Result;

use crate::elf::file::{Elf, SymbolKind, Symbols};
use crate::elf::unwind;

/// `own`, and those of `names` that only the debug file has.
///
/// Anyone can copy a build id, and a probe inside an instruction corrupts the program. So a
/// function counts only if the mapped file's own unwind data has one that starts there.
pub fn merged<'a>(
    elf: &Elf,
    own: &Symbols,
    debug_file: File,
    names: impl Iterator<Item = &'a str>,
) -> Result<Symbols> {
    let mut symbols = Elf::open_debug_file(debug_file)?.find_symbols(names)?;
    if symbols.keys().any(|name| !own.contains_key(name)) {
        let functions = unwind::functions(elf);
        let starts =
            |address| functions.binary_search_by_key(&address, |it| it.start.into()).is_ok();
        symbols.retain(|_, symbol| symbol.kind != SymbolKind::Function || starts(symbol.address));
    }
    symbols.extend(own.clone());
    Ok(symbols)
}
