//! The headers of an ELF file, and through them its tables.
//!
//! Program headers are what the loader obeyed, so they must be sound. Section headers are a help
//! when they are there and whole.

mod dynamic;
mod source;
mod symbols;

use std::fmt;
use std::fs::File;

use anyhow::{Result, ensure};
pub use dynamic::{Binding, Slots};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
pub use source::{Extent, LARGEST_READ, Source};
pub use symbols::{Symbol, SymbolKind, Symbols};

use super::arch::Arch;

/// Linkers write about a dozen, and each address is looked up among them.
const MOST_PROGRAM_HEADERS: u16 = 128;
const LARGEST_NOTES: u64 = 64 << 10;
const LARGEST_SECTION_NAMES: u64 = 1 << 20;
const LONGEST_BUILD_ID: usize = 64;

pub struct Elf {
    pub source: Source,
    pub arch: &'static Arch,
    pub entry: u64,
    /// The loaded parts of the file.
    pub segments: Vec<Segment>,
    /// The virtual address after the last segment, its zero-filled part included.
    pub end: u64,
    /// The size of the sections of code. An executable segment may hold data as well.
    pub code_size: Option<u64>,
    pub build_id: Option<BuildId>,
    /// The Go linker made this file.
    pub is_go: bool,
    /// A program that needs a dynamic loader.
    pub has_interpreter: bool,
    pub rodata: Option<Extent>,
    pub eh_frame: Option<Segment>,
    pub eh_frame_header: Option<Segment>,
    dynamic: Option<Extent>,
    symbol_tables: Vec<symbols::Table>,
    /// Relocation sections, which a static executable has without a dynamic segment to name them.
    relocations: Vec<Extent>,
}

/// Bytes of the file that are loaded at a virtual address.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub executable: bool,
}

pub struct BuildId {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// The error for a sound file that is built for what is named here.
#[derive(Debug)]
pub struct Foreign(pub &'static str);

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ours = std::env::consts::ARCH;
        write!(f, "it is built for {}, and this memleak traces only {ours} code", self.0)
    }
}

impl std::error::Error for Foreign {}

impl Elf {
    pub fn open(file: File) -> Result<Self> {
        let (mut elf, header) = Self::with_sections(file)?;
        elf.read_program_headers(&header)?;
        Ok(elf)
    }

    /// For its symbols alone: its program headers describe the file that it was split from.
    pub fn open_debug_file(file: File) -> Result<Self> {
        Ok(Self::with_sections(file)?.0)
    }

    fn with_sections(file: File) -> Result<(Self, FileHeader64<LE>)> {
        let source = Source::new(file)?;
        let header = file_header(&source)?;
        let arch = Arch::of(header.e_machine.get(LE)).ok_or(Foreign("another processor"))?;
        let mut elf = Self {
            source,
            arch,
            entry: header.e_entry.get(LE),
            segments: Vec::new(),
            end: 0,
            code_size: None,
            build_id: None,
            is_go: false,
            has_interpreter: false,
            rodata: None,
            eh_frame: None,
            eh_frame_header: None,
            dynamic: None,
            symbol_tables: Vec::new(),
            relocations: Vec::new(),
        };
        elf.read_section_headers(&header);
        Ok((elf, header))
    }

    pub fn code_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.executable)
    }

    /// The part of a loaded segment that starts at `address`.
    pub fn loaded_from(&self, address: u64) -> Option<Segment> {
        self.segments.iter().find_map(|segment| {
            let skip = address.checked_sub(segment.address).filter(|&skip| skip < segment.size)?;
            let (offset, size) = (segment.offset + skip, segment.size - skip);
            Some(Segment { address, offset, size, ..*segment })
        })
    }

    /// The same, if it is executable.
    pub fn code_from(&self, address: u64) -> Option<Segment> {
        self.loaded_from(address).filter(|segment| segment.executable)
    }

    /// `None` unless the bytes lie in the file and their addresses do not wrap.
    fn segment(&self, address: u64, offset: u64, size: u64, executable: bool) -> Option<Segment> {
        (self.source.holds(offset, size) && address.checked_add(size)? < 1 << 63)
            .then_some(Segment { address, offset, size, executable })
    }

    fn read_program_headers(&mut self, file: &FileHeader64<LE>) -> Result<()> {
        let count = file.e_phnum.get(LE);
        ensure!(count <= MOST_PROGRAM_HEADERS, "it has too many program headers ({count})");
        let headers = self.source.array::<ProgramHeader64<LE>>(file.e_phoff.get(LE), count.into());
        for header in headers? {
            let (offset, size) = (header.p_offset.get(LE), header.p_filesz.get(LE));
            let executable = header.p_flags.get(LE) & elf::PF_X != 0;
            let Some(segment) = self.segment(header.p_vaddr.get(LE), offset, size, executable)
            else {
                continue;
            };
            match header.p_type.get(LE) {
                elf::PT_LOAD => {
                    self.end = self.end.max(segment.address.saturating_add(header.p_memsz.get(LE)));
                    self.segments.push(segment);
                }
                elf::PT_INTERP => self.has_interpreter = true,
                elf::PT_DYNAMIC => self.dynamic = Some(Extent { offset, size }),
                elf::PT_GNU_EH_FRAME => self.eh_frame_header = Some(segment),
                elf::PT_NOTE => self.read_notes(Extent { offset, size }, header.p_align.get(LE)),
                _ => {}
            }
        }
        ensure!(!self.segments.is_empty(), "it has no loadable segment");
        Ok(())
    }

    fn read_notes(&mut self, extent: Extent, align: u64) {
        let Ok(bytes) = self.source.read(extent.offset, extent.size.min(LARGEST_NOTES)) else {
            return;
        };
        let Ok(notes) = NoteIterator::<FileHeader64<LE>>::new(LE, align, &bytes) else { return };
        for note in notes.map_while(Result::ok) {
            let id = note.desc();
            self.is_go |= note.name() == elf::ELF_NOTE_GO;
            if (note.name(), note.n_type(LE)) == (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)
                && (1..=LONGEST_BUILD_ID).contains(&id.len())
            {
                let offset = extent.offset + (id.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
                self.build_id = Some(BuildId { offset, bytes: id.to_vec() });
            }
        }
    }

    fn read_section_headers(&mut self, file: &FileHeader64<LE>) {
        let (offset, count) = (file.e_shoff.get(LE), file.e_shnum.get(LE));
        let sections = self.source.array(offset, count.into()).unwrap_or_default();
        let extent = |section: &SectionHeader64<LE>| Extent {
            offset: section.sh_offset.get(LE),
            size: section.sh_size.get(LE),
        };
        let names = sections
            .get(usize::from(file.e_shstrndx.get(LE)))
            .map(extent)
            .and_then(|at| self.source.read(at.offset, at.size.min(LARGEST_SECTION_NAMES)).ok())
            .unwrap_or_default();

        for section in &sections {
            let name = names.get(section.sh_name.get(LE) as usize..).unwrap_or_default();
            let Extent { offset, size } = extent(section);
            match section.sh_type.get(LE) {
                _ if !self.source.holds(offset, size) => {}
                elf::SHT_NOBITS => {}
                _ if section.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0 => {
                    self.code_size = Some(self.code_size.unwrap_or(0).saturating_add(size));
                }
                elf::SHT_SYMTAB | elf::SHT_DYNSYM if self.symbol_tables.len() < 2 => {
                    let strings = sections.get(section.sh_link.get(LE) as usize).map(extent);
                    let entries = extent(section);
                    self.symbol_tables
                        .extend(strings.map(|strings| symbols::Table { entries, strings }));
                }
                elf::SHT_RELA if self.relocations.len() < 2 => {
                    self.relocations.push(extent(section));
                }
                _ if name.starts_with(b".eh_frame\0") => {
                    self.eh_frame = self.segment(section.sh_addr.get(LE), offset, size, false);
                }
                _ if name.starts_with(b".rodata\0") => self.rodata = Some(extent(section)),
                _ => self.is_go |= name.starts_with(b".go.buildinfo\0"),
            }
        }
    }
}

fn file_header(source: &Source) -> Result<FileHeader64<LE>> {
    ensure!(source.read(0, 4).is_ok_and(|magic| magic == elf::ELFMAG), "it is not an ELF file");
    let header = source.array::<FileHeader64<LE>>(0, 1)?[0];
    ensure!(header.e_ident.class == elf::ELFCLASS64, Foreign("a 32-bit processor"));
    ensure!(header.e_ident.data == elf::ELFDATA2LSB, Foreign("a big-endian processor"));
    Ok(header)
}
