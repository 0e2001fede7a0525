//! The dynamic segment: symbols of a file without section headers, and what its GOT is bound to.

use object::elf::{self, Dyn64, GnuHashHeader, Rela64, Sym64};
use object::{LittleEndian as LE, U32};
use rustc_hash::FxHashMap;

use super::symbols::Table;
use super::{Elf, Extent, Symbol, SymbolKind};

const MAX_TAGS: u64 = 4096;
const MAX_RELOCATION_BYTES: u64 = 256 << 20;
const MAX_SLOTS: usize = 256 << 10;
const MAX_HASH_CHAIN: u64 = 4096;
const MAX_IMPORT_BYTES: u64 = 256;

/// What the loader stores in a slot of the global offset table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    /// A function of this file, unless another file interposes it.
    Own(u64),
    Named(String),
    /// Whatever the resolver at this address picks.
    Resolved(u64),
}

/// The slots that calls and jumps go through, by address.
pub struct Slots<'a> {
    elf: &'a Elf,
    symbols: Option<Table>,
    relocations: FxHashMap<u64, Rela64<LE>>,
}

struct Tags<'a> {
    elf: &'a Elf,
    entries: Vec<Dyn64<LE>>,
}

impl Tags<'_> {
    fn value(&self, wanted: i64) -> Option<u64> {
        let tags = self.entries.iter().map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)));
        tags.take_while(|&(tag, _)| tag != elf::DT_NULL)
            .find_map(|(tag, value)| (tag == wanted).then_some(value))
    }

    /// From the address in a tag to the end of its segment.
    fn rest(&self, address: i64) -> Option<Extent> {
        let segment = self.elf.loaded_from(self.value(address)?)?;
        Some(Extent { offset: segment.offset, size: segment.size })
    }

    fn extent(&self, address: i64, size: i64) -> Option<Extent> {
        let rest = self.rest(address)?;
        Some(Extent { size: rest.size.min(self.value(size)?), ..rest })
    }

    /// A table whose entries run on to the end of the segment: no tag gives their number.
    fn symbols(&self) -> Option<Table> {
        let strings = self.extent(elf::DT_STRTAB, elf::DT_STRSZ)?;
        Some(Table { entries: self.rest(elf::DT_SYMTAB)?, strings })
    }

    /// Only the hash tables know how many symbols there are.
    fn symbol_count(&self) -> Option<u64> {
        let reader = &self.elf.reader;
        let word = |table, index| reader.entry::<U32<LE>>(table, index).map(|word| word.get(LE));
        if let Some(table) = self.rest(elf::DT_HASH) {
            return word(table, 1).ok().map(u64::from);
        }
        let table = self.rest(elf::DT_GNU_HASH)?;
        let header: GnuHashHeader<LE> = reader.entry(table, 0).ok()?;
        let first_bucket = 4 + 2 * u64::from(header.bloom_count.get(LE));
        let bucket_count = u64::from(header.bucket_count.get(LE));
        let buckets =
            reader.array::<U32<LE>>(table.offset + 4 * first_bucket, bucket_count).ok()?;
        let last_chain = u64::from(buckets.iter().map(|bucket| bucket.get(LE)).max()?);
        let start = first_bucket
            + bucket_count
            + last_chain.checked_sub(header.symbol_base.get(LE).into())?;
        let last = (0..MAX_HASH_CHAIN)
            .find(|link| word(table, start + link).map_or(true, |hash| hash & 1 == 1))?;
        Some(last_chain + last + 1)
    }
}

impl Elf {
    fn tags(&self) -> Tags<'_> {
        let entries = self.dynamic.and_then(|Extent { offset, size }| {
            self.reader.array(offset, (size / size_of::<Dyn64<LE>>() as u64).min(MAX_TAGS)).ok()
        });
        Tags { elf: self, entries: entries.unwrap_or_default() }
    }

    pub(super) fn dynamic_symbols(&self) -> Option<Table> {
        let tags = self.tags();
        let mut table = tags.symbols()?;
        let size = tags.symbol_count()? * size_of::<Sym64<LE>>() as u64;
        table.entries.size = table.entries.size.min(size);
        Some(table)
    }

    /// Slots whose relocations cannot be read are left out, and so lead to the unknown.
    pub fn slots(&self) -> Slots<'_> {
        let tags = self.tags();
        let tables = match self.dynamic {
            None => self.relocations.clone(),
            Some(_) => [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)]
                .into_iter()
                .filter_map(|(address, size)| tags.extent(address, size))
                .collect(),
        };
        let mut relocations = FxHashMap::default();
        for table in tables.into_iter().filter(|table| table.size <= MAX_RELOCATION_BYTES) {
            let _ = self.reader.for_each(table, |_, relocation: &Rela64<LE>| {
                if self.arch.slot_relocations.contains(&relocation.r_type(LE, false))
                    && relocations.len() < MAX_SLOTS
                {
                    relocations.insert(relocation.r_offset.get(LE), *relocation);
                }
            });
        }
        Slots { elf: self, symbols: tags.symbols(), relocations }
    }
}

impl Slots<'_> {
    pub fn binding(&self, slot: u64) -> Option<Binding> {
        let relocation = self.relocations.get(&slot)?;
        let index = match relocation.r_sym(LE, false) {
            0 => return Some(Binding::Resolved(relocation.r_addend.get(LE) as u64)),
            index => u64::from(index),
        };
        let Table { entries, strings } = self.symbols?;
        let entry: Sym64<LE> = self.elf.reader.entry(entries, index).ok()?;
        if let Some(Symbol { address, kind: SymbolKind::Function, .. }) = Symbol::defined_by(&entry)
        {
            return Some(Binding::Own(address));
        }
        let start = u64::from(entry.st_name.get(LE));
        let size = strings.size.checked_sub(start)?.min(MAX_IMPORT_BYTES);
        let text = self.elf.reader.read(strings.offset + start, size).ok()?;
        let name = std::ffi::CStr::from_bytes_until_nul(&text).ok()?;
        Some(Binding::Named(name.to_string_lossy().into()))
    }
}
