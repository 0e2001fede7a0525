//! Dynamic symbols, read from the process's memory. Stripping leaves them, and an interpreter
//! exports its globals for the sake of its extensions.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::pod::{self, Pod};

use crate::memory::{MAX_ADDRESS, Memory, PAGE, RegionKind};

const MAX_MODULES: usize = 4096;
const MAX_SEGMENTS: u16 = 32;
const MAX_DYNAMIC_ENTRIES: usize = 256;
const MAX_CHAIN: u64 = 64;

/// The symbol tables of all loaded files.
pub struct Exports<'a> {
    memory: &'a dyn Memory,
    modules: Vec<Module>,
}

struct Module {
    bias: u64,
    symbols: u64,
    strings: u64,
    buckets: u64,
    bucket_count: u64,
    /// The first symbol that is in the hash table.
    first: u64,
}

impl<'a> Exports<'a> {
    pub fn read(memory: &'a dyn Memory) -> Self {
        let starts =
            memory.regions().iter().filter(|r| r.kind == RegionKind::File && r.offset == 0);
        let modules = starts.take(MAX_MODULES).filter_map(|r| Module::read(memory, r.range.start));
        Self { memory, modules: modules.collect() }
    }

    /// The lowest definition, which is the executable's if it has copied a library's variable.
    pub fn address(&self, name: &str) -> Option<u64> {
        self.modules.iter().find_map(|module| module.address(self.memory, name))
    }
}

impl Module {
    fn read(memory: &dyn Memory, start: u64) -> Option<Self> {
        let header: FileHeader64<LE> = value(memory, start)?;
        memory.word(start).to_le_bytes().starts_with(b"\x7fELF\x02\x01").then_some(())?;
        let mut table = vec![0; header.e_phnum.get(LE).min(MAX_SEGMENTS) as usize * 7];
        let table = pod::bytes_of_slice_mut::<u64>(&mut table);
        memory.read(start.wrapping_add(header.e_phoff.get(LE)), table);
        let segments: &[ProgramHeader64<LE>] = pod::slice_from_all_bytes(table).ok()?;
        let address_of = |kind| {
            let segment = segments.iter().find(|segment| segment.p_type.get(LE) == kind)?;
            Some(segment.p_vaddr.get(LE))
        };
        let bias = start.checked_sub(address_of(elf::PT_LOAD)? & !(PAGE - 1))?;
        let dynamic = bias.checked_add(address_of(elf::PT_DYNAMIC)?)?;
        let entries = memory.words::<{ 2 * MAX_DYNAMIC_ENTRIES }>(dynamic);
        let pointer = |tag: u64| {
            let mut entries = entries.chunks(2).take_while(|entry| entry[0] != 0);
            let value = entries.find(|entry| entry[0] == tag)?[1];
            // glibc relocates these in place, and musl does not.
            Some(if value < bias { value + bias } else { value }).filter(|&at| at < MAX_ADDRESS)
        };
        let hashes = pointer(elf::DT_GNU_HASH as u64)?;
        let [bucket_count, first, filter_words] = value::<[u32; 3]>(memory, hashes)?.map(u64::from);
        (bucket_count > 0).then_some(Self {
            bias,
            symbols: pointer(elf::DT_SYMTAB as u64)?,
            strings: pointer(elf::DT_STRTAB as u64)?,
            buckets: hashes + 16 + 8 * filter_words,
            bucket_count,
            first,
        })
    }

    fn address(&self, memory: &dyn Memory, name: &str) -> Option<u64> {
        let hash = elf::gnu_hash(name.as_bytes());
        let bucket = self.buckets + 4 * (u64::from(hash) % self.bucket_count);
        let start = u64::from(value::<u32>(memory, bucket).filter(|&start| start != 0)?);
        let chains = self.buckets + 4 * self.bucket_count;
        for index in start..start + MAX_CHAIN {
            let link: u32 = value(memory, chains + 4 * index.checked_sub(self.first)?)?;
            if link | 1 == hash | 1 {
                let symbol: Sym64<LE> = value(memory, self.symbols + 24 * index)?;
                let mut text = vec![0; name.len() + 1];
                memory.read(self.strings + u64::from(symbol.st_name.get(LE)), &mut text);
                let is_defined = symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
                if is_defined && text.strip_suffix(&[0]) == Some(name.as_bytes()) {
                    let address = self.bias.checked_add(symbol.st_value.get(LE));
                    return address.filter(|&address| address < MAX_ADDRESS);
                }
            }
            if link & 1 == 1 {
                break;
            }
        }
        None
    }
}

fn value<T: Pod>(memory: &dyn Memory, address: u64) -> Option<T> {
    let mut words = [0u64; 8];
    let bytes = &mut pod::bytes_of_slice_mut(&mut words)[..size_of::<T>()];
    (memory.read(address, bytes) == 0).then_some(())?;
    Some(*pod::from_bytes(bytes).ok()?.0)
}
