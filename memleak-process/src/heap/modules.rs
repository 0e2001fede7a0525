//! Where the program and its libraries are loaded.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::Endianness;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use zerocopy::IntoBytes;

use crate::memory::{MAX_ADDRESS, Memory, PAGE, Region, RegionKind, WORD};

/// The filter has a bit for each MiB of addresses, modulo this.
const FILTER_BITS: u64 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub path: PathBuf,
    /// With its zeroed data, which the kernel may have joined to the mapping after it.
    pub range: Range<u64>,
    /// An address less this is the one in the file's symbol table.
    pub bias: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Modules {
    /// Sorted and apart.
    pub list: Vec<Module>,
    /// Turns away most addresses without a search.
    filter: Vec<u64>,
}

impl Modules {
    pub fn find(memory: &dyn Memory) -> Self {
        let files: Vec<_> =
            memory.regions().iter().filter(|r| r.kind == RegionKind::File).collect();
        let mut list: Vec<_> =
            files.chunk_by(|a, b| a.path == b.path).filter_map(|r| module(memory, r)).collect();
        let (mut limit, mut filter) = (MAX_ADDRESS, vec![0; FILTER_BITS as usize / 64]);
        for Module { range, .. } in list.iter_mut().rev() {
            (range.end, limit) = (range.end.min(limit), range.start);
            for mebibyte in (range.start >> 20..=range.end >> 20).take(FILTER_BITS as usize) {
                filter[(mebibyte % FILTER_BITS / 64) as usize] |= 1 << (mebibyte % 64);
            }
        }
        Self { list, filter }
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<&Module> {
        let bit = (address >> 20) % FILTER_BITS;
        (self.filter[bit as usize / 64] >> (bit % 64) & 1 != 0 && address >= PAGE).then_some(())?;
        let after = self.list.partition_point(|module| module.range.end <= address);
        self.list.get(after).filter(|module| module.range.start <= address)
    }
}

/// The name in a path that the kernel shows, the same before and after the file is replaced.
pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    name.strip_suffix(" (deleted)").unwrap_or(&name).to_owned()
}

/// `regions` follow each other and map one file, which may be mapped as plain data too.
fn module(memory: &dyn Memory, regions: &[&Region]) -> Option<Module> {
    let code = regions.iter().find(|region| region.executable)?;
    let mut headers = regions.iter().filter(|region| region.offset == 0).take(4);
    let loaded = headers.find_map(|header| {
        let extent = extent(memory, header.range.start)?;
        let end = header.range.start.checked_add(extent.end - extent.start)?;
        let range = Some(header.range.start..end).filter(|r| r.contains(&code.range.start))?;
        Some((range, header.range.start.wrapping_sub(extent.start)))
    });
    let (start, end) = (regions.first()?.range.start, regions.last()?.range.end);
    let (range, bias) = loaded.unwrap_or((start..end, start));
    Some(Module { path: code.path.clone(), range, bias })
}

/// The addresses that an ELF file's segments ask for.
fn extent(memory: &dyn Memory, header: u64) -> Option<Range<u64>> {
    let page = memory.words::<{ (PAGE / WORD) as usize }>(header);
    let header = FileHeader64::<Endianness>::parse(page.as_bytes()).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, page.as_bytes()).ok()?.iter();
    let loaded = segments.filter(|segment| segment.p_type(endian) == PT_LOAD);
    let start = loaded.clone().map(|segment| segment.p_vaddr(endian)).min()? & !(PAGE - 1);
    let end = loaded.map(|s| s.p_vaddr(endian).saturating_add(s.p_memsz(endian))).max()?;
    Some(start..end.checked_next_multiple_of(PAGE)?)
}
