//! Finds `.eh_frame` and lists its entries (FDEs) in the order of the code that they describe.

use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr, EhFrameOffset,
    EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindSection,
};
use rustc_hash::FxHashMap;

use crate::elf::file::{Elf, MAX_READ_BYTES, Segment};

/// A common entry (CIE) is evaluated again for each FDE, so a long one would take quadratic time.
const MAX_COMMON_ENTRY_BYTES: usize = 128;
const MAX_COMMON_ENTRIES: usize = 32 << 10;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The section's bytes; none if the file has no unwind data.
#[derive(Default)]
pub struct Section {
    address: u64,
    bytes: Vec<u8>,
}

pub struct Entries<'a> {
    pub section: EhFrame<Reader<'a>>,
    pub bases: BaseAddresses,
    common: FxHashMap<usize, CommonInformationEntry<Reader<'a>>>,
    /// Sorted and disjoint.
    pub list: Vec<Entry>,
}

pub struct Entry {
    pub code: Range<u32>,
    offset: u32,
}

impl Section {
    pub fn read(elf: &Elf) -> Result<Self> {
        let Some(Segment { address, offset, size, .. }) = elf.eh_frame.or_else(|| by_header(elf))
        else {
            return Ok(Self::default());
        };
        ensure!(size <= MAX_READ_BYTES, "its unwind data is over {} MiB", MAX_READ_BYTES >> 20);
        Ok(Self { address, bytes: elf.reader.read(offset, size)? })
    }

    /// Damaged entries are passed over, and a damaged length ends the list.
    pub fn entries(&self, elf: &Elf) -> Entries<'_> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(elf.arch.dwarf.vendor);
        let bases = BaseAddresses::default().set_eh_frame(self.address);
        let mut entries =
            Entries { section, bases: bases.clone(), common: FxHashMap::default(), list: vec![] };

        let mut iterator = section.entries(&bases);
        while let Ok(Some(entry)) = iterator.next() {
            match entry {
                CieOrFde::Cie(common) => {
                    if common.entry_len() <= MAX_COMMON_ENTRY_BYTES
                        && entries.common.len() < MAX_COMMON_ENTRIES
                    {
                        entries.common.insert(common.offset(), common);
                    }
                }
                CieOrFde::Fde(partial) => {
                    let parsed = partial.parse(|_, _, offset| entries.common_at(offset));
                    entries.list.extend(parsed.ok().and_then(|parsed| Entry::of(&parsed, elf)));
                }
            }
        }
        entries.list.sort_unstable_by_key(|entry| (entry.code.start, entry.offset));
        entries.list.dedup_by(|next, kept| next.code.start < kept.code.end);
        entries
    }
}

/// The header has the section's address but not its size; a zero length ends its entries.
fn by_header(elf: &Elf) -> Option<Segment> {
    let header = elf.eh_frame_header?;
    let mut bytes = elf.reader.read(header.offset, header.size.min(16)).ok()?;
    // Its search table is not needed, and gimli would miss it.
    bytes.get_mut(2..4)?.fill(gimli::DW_EH_PE_omit.0);
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, 8).ok()?;
    let rest = elf.loaded_from(parsed.eh_frame_ptr().direct().ok()?)?;
    Some(Segment { size: rest.size.min(MAX_READ_BYTES), ..rest })
}

impl Entry {
    /// `None` for code that the linker discarded, or that a row's 32 bits cannot address.
    fn of(parsed: &FrameDescriptionEntry<Reader<'_>>, elf: &Elf) -> Option<Self> {
        let start = parsed.initial_address();
        let end = start + parsed.len().min(elf.code_from(start)?.size);
        let code = start.try_into().ok()?..end.try_into().ok()?;
        (0 < start && start < end).then_some(Self { code, offset: parsed.offset() as u32 })
    }
}

impl<'a> Entries<'a> {
    pub fn parse(&self, entry: &Entry) -> gimli::Result<FrameDescriptionEntry<Reader<'a>>> {
        let offset = EhFrameOffset(entry.offset as usize);
        self.section.fde_from_offset(&self.bases, offset, |_, _, offset| self.common_at(offset))
    }

    fn common_at(
        &self,
        offset: EhFrameOffset,
    ) -> gimli::Result<CommonInformationEntry<Reader<'a>>> {
        self.common.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
    }
}
