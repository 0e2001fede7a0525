//! Asks blazesym. This runs only inside the [`sandbox`](super::sandbox).

use std::cell::LazyCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Elf, Kernel, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolized, Symbolizer};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol, ReadCache};
use serde::{Deserialize, Serialize};

use super::names;

/// Beyond this many calls inlined into one another, the inner ones are left out.
const MAX_INLINED: usize = 64;

/// What is known of an address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The calls that were inlined here, innermost first, then the symbol that covers the address.
    /// Empty if none does.
    pub calls: Vec<Call>,
    /// How far into the symbol the address lies.
    pub offset: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Place {
    pub fn named(name: String, offset: u64) -> Self {
        Self { calls: vec![Call { function: Some(name), ..Call::default() }], offset }
    }

    pub fn symbol(&self) -> Option<&str> {
        self.calls.last()?.function.as_deref()
    }
}

impl Call {
    fn new(name: &str, code: Option<&CodeInfo>) -> Self {
        Self {
            function: (!name.is_empty()).then(|| names::function(name)),
            file: code.map(|code| names::file(&code.to_path())),
            line: code.and_then(|code| code.line).filter(|&line| line != 0),
        }
    }
}

/// The kernel's symbols. Reading their addresses takes privileges, and looking them up does not.
pub struct KernelSymbols(Symbolizer);

impl KernelSymbols {
    pub fn open() -> Result<Self> {
        let symbols = Self(Symbolizer::builder().enable_auto_reload(false).build());
        symbols.look_up(&[])?;
        Ok(symbols)
    }

    pub fn look_up(&self, addresses: &[u64]) -> Result<Vec<Place>> {
        let kernel = Kernel { vmlinux: MaybeDefault::None, debug_syms: false, ..Kernel::default() };
        let found = self.0.symbolize(&Source::Kernel(kernel), Input::AbsAddr(addresses))?;
        let place = |found: &Symbolized| found.as_sym().map(place).unwrap_or_default();
        Ok(found.iter().map(place).collect())
    }
}

/// A module's files. Opening them may take privileges, so it parses nothing.
pub struct Files {
    symbolizer: Symbolizer,
    tables: Vec<Source<'static>>,
    dwarf: Option<Source<'static>>,
    /// The last of the tables.
    module: Option<File>,
}

impl Files {
    pub fn open(tables: &[PathBuf], dwarf: Option<&Path>) -> Self {
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .set_debug_dirs(Some(Vec::<PathBuf>::new()))
            .build();
        let source = |path: &Path, debug_syms| Source::Elf(Elf { debug_syms, ..Elf::new(path) });
        for path in tables.iter().map(PathBuf::as_path).chain(dwarf) {
            // Asked for no address, blazesym only maps the file, and keeps it. A failure comes again
            // in the lookup, which knows whether it matters.
            let _ = symbolizer.symbolize(&source(path, false), Input::VirtOffset(&[]));
        }
        Self {
            symbolizer,
            tables: tables.iter().map(|path| source(path, false)).collect(),
            dwarf: dwarf.map(|path| source(path, true)),
            module: tables.last().and_then(|path| File::open(path).ok()),
        }
    }

    /// Looks in the symbol tables, in order, and in the DWARF.
    pub fn look_up(&self, offsets: &[u64]) -> Result<Vec<Place>> {
        let Self { symbolizer, tables, dwarf, module } = self;
        let find = |source: &Source, offset| {
            let found = symbolizer.symbolize_single(source, Input::VirtOffset(offset));
            // A symbol without a size would lend its name to all the stripped code after it. A
            // function that DWARF has in several pieces lacks a size too, but has lines.
            let covers =
                |sym: &Sym| sym.size.is_some() || sym.offset == 0 || sym.code_info.is_some();
            found.map(|found| found.into_sym().filter(covers))
        };
        let exported = LazyCell::new(|| module.as_ref().and_then(exported).unwrap_or_default());

        let mut places = Vec::with_capacity(offsets.len());
        for &offset in offsets {
            let listed = tables.iter().find_map(|table| find(table, offset).ok()?);
            let described = dwarf.as_ref().map(|dwarf| find(dwarf, offset)).transpose()?.flatten();
            places.push(match (described, listed) {
                (Some(mut described), Some(listed)) => {
                    // GCC's DWARF gives a lambda or a static C++ function no qualified name.
                    if !described.name.starts_with("_Z") && listed.name.starts_with("_Z")
                        || described.name.is_empty()
                    {
                        described.name = listed.name;
                    }
                    place(&described)
                }
                (Some(only), None) | (None, Some(only)) => place(&only),
                (None, None) => {
                    let before =
                        exported[..exported.partition_point(|(at, ..)| *at <= offset)].last();
                    let covering = before.filter(|(at, size, _)| offset - at < *size);
                    covering
                        .map(|(at, _, name)| Place::named(names::function(name), offset - at))
                        .unwrap_or_default()
                }
            });
        }
        Ok(places)
    }
}

/// The dynamic symbols, sorted, as address, size and name. blazesym does not get to them behind a
/// symbol without a size, and MiniDebugInfo has such symbols but leaves the dynamic ones out.
fn exported(file: &File) -> Option<Vec<(u64, u64, String)>> {
    let file = ReadCache::new(file);
    let elf = ElfFile64::<object::LittleEndian, _>::parse(&file).ok()?;
    let defined =
        elf.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.size() > 0);
    let mut symbols: Vec<_> = defined
        .filter_map(|symbol| {
            Some((symbol.address(), symbol.size(), symbol.name().ok()?.to_owned()))
        })
        .collect();
    symbols.sort_unstable();
    Some(symbols)
}

fn place(sym: &Sym) -> Place {
    let inlined = sym.inlined.iter().take(MAX_INLINED).rev();
    let mut calls: Vec<_> =
        inlined.map(|call| Call::new(&call.name, call.code_info.as_ref())).collect();
    calls.push(Call::new(&sym.name, sym.code_info.as_deref()));
    Place { calls, offset: sym.offset as u64 }
}
