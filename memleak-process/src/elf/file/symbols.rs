//! Looks up a few names in symbol tables of any size, without holding the tables.

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Elf, Extent, Reader};

const MAX_SYMBOLS: u64 = 4 << 20;
const MAX_STRING_BYTES: u64 = 1 << 30;
/// How many symbols may share the wanted names, as static functions can.
const MAX_MATCHES: usize = 4096;
const STRING_WINDOW: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub entries: Extent,
    pub strings: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// The address is that of a resolver, which picks the function when the file is loaded.
    Indirect,
    Other,
}

/// A symbol that the file defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub kind: SymbolKind,
    pub global: bool,
}

pub type Symbols = FxHashMap<String, Symbol>;

impl Symbol {
    /// For a function that is known only by a call or a jump to it.
    pub fn function_at(address: u64) -> Self {
        Self { address, size: 0, kind: SymbolKind::Function, global: false }
    }

    pub(super) fn defined_by(entry: &Sym64<LE>) -> Option<Self> {
        (entry.st_shndx.get(LE) != elf::SHN_UNDEF).then(|| Self {
            address: entry.st_value.get(LE),
            size: entry.st_size.get(LE),
            kind: match entry.st_type() {
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Indirect,
                _ => SymbolKind::Other,
            },
            global: entry.st_bind() != elf::STB_LOCAL,
        })
    }
}

impl Elf {
    /// The definitions of those of `names` that have one; a global one where there are several.
    pub fn find_symbols<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Symbols> {
        let names: FxHashSet<&[u8]> = names.into_iter().map(str::as_bytes).collect();
        let mut found = Symbols::default();
        for table in self.symbol_tables() {
            for (name, index) in table.search(&self.reader, &names)? {
                let entry = self.reader.entry(table.entries, index.into())?;
                let Some(symbol) = Symbol::defined_by(&entry) else { continue };
                let known = found.entry(String::from_utf8_lossy(name).into()).or_insert(symbol);
                if symbol.global && !known.global {
                    *known = symbol;
                }
            }
        }
        Ok(found)
    }

    fn symbol_tables(&self) -> Vec<Table> {
        match self.symbol_tables.as_slice() {
            [] => self.dynamic_symbols().into_iter().collect(),
            tables => tables.to_vec(),
        }
    }
}

impl Table {
    fn for_each_defined(
        self,
        reader: &Reader,
        mut visit: impl FnMut(u32, &Sym64<LE>),
    ) -> Result<()> {
        ensure!(
            self.entries.size / size_of::<Sym64<LE>>() as u64 <= MAX_SYMBOLS
                && self.strings.size <= MAX_STRING_BYTES,
            "its symbol table is over the limit of {MAX_SYMBOLS} symbols or 1 GiB of names"
        );
        reader.for_each(self.entries, |index, entry: &Sym64<LE>| {
            if entry.st_shndx.get(LE) != elf::SHN_UNDEF {
                visit(index as u32, entry);
            }
        })
    }

    /// Visits the names in the order of their offsets, so that the strings are read once.
    fn search<'a>(
        self,
        reader: &Reader,
        names: &FxHashSet<&'a [u8]>,
    ) -> Result<Vec<(&'a [u8], u32)>> {
        let mut by_name = Vec::new();
        self.for_each_defined(reader, |index, entry| by_name.push((entry.st_name.get(LE), index)))?;
        by_name.sort_unstable();

        let reach = names.iter().map(|name| name.len() + 1).max().unwrap_or(0);
        let (mut window, mut start) = (Vec::new(), 0);
        let mut matches = Vec::new();
        for (offset, index) in by_name {
            let offset = u64::from(offset);
            if offset >= self.strings.size || matches.len() == MAX_MATCHES {
                break;
            }
            if window.is_empty() || offset >= start + STRING_WINDOW {
                let size = (STRING_WINDOW + reach as u64).min(self.strings.size - offset);
                window = reader.read(self.strings.offset.saturating_add(offset), size)?;
                start = offset;
            }
            let text = &window[(offset - start) as usize..];
            let name = std::ffi::CStr::from_bytes_until_nul(&text[..reach.min(text.len())]);
            if let Some(&name) = name.ok().and_then(|name| names.get(name.to_bytes())) {
                matches.push((name, index));
            }
        }
        Ok(matches)
    }
}
