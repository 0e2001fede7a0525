//! The headers of an ELF file, and through them its tables.
//!
//! Program headers are what the loader obeyed, so they must be sound. Section headers are a help
//! when they are there and whole.

mod dynamic;
mod reader;
mod sections;
mod symbols;

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use dynamic::{Binding, Slots};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::NoteIterator;
pub use reader::{Extent, Foreign, MAX_READ_BYTES, Reader};
pub use sections::Sections;
pub use symbols::{Symbol, SymbolKind, Symbols};

use super::arch::Arch;

/// Linkers write about a dozen, and each address is looked up among them.
const MAX_PROGRAM_HEADERS: u16 = 128;
const MAX_NOTE_BYTES: u64 = 64 << 10;
const MAX_BUILD_ID_BYTES: usize = 64;

pub struct Elf {
    pub reader: Reader,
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
        let reader = Reader::new(Arc::new(file))?;
        let header = reader.file_header()?;
        let arch = Arch::of(header.e_machine.get(LE)).ok_or(Foreign("another processor"))?;
        let mut elf = Self {
            reader,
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
        (self.reader.holds(offset, size) && address.checked_add(size)? < 1 << 63)
            .then_some(Segment { address, offset, size, executable })
    }

    fn read_program_headers(&mut self, file: &FileHeader64<LE>) -> Result<()> {
        let count = file.e_phnum.get(LE);
        ensure!(count <= MAX_PROGRAM_HEADERS, "it has too many program headers ({count})");
        let headers = self.reader.array::<ProgramHeader64<LE>>(file.e_phoff.get(LE), count.into());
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
        let Ok(bytes) = self.reader.read(extent.offset, extent.size.min(MAX_NOTE_BYTES)) else {
            return;
        };
        let Ok(notes) = NoteIterator::<FileHeader64<LE>>::new(LE, align, &bytes) else { return };
        for note in notes.map_while(Result::ok) {
            let id = note.desc();
            self.is_go |= note.name() == elf::ELF_NOTE_GO;
            if (note.name(), note.n_type(LE)) == (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)
                && (1..=MAX_BUILD_ID_BYTES).contains(&id.len())
            {
                let offset = extent.offset + (id.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
                self.build_id = Some(BuildId { offset, bytes: id.to_vec() });
            }
        }
    }

    fn read_section_headers(&mut self, file: &FileHeader64<LE>) {
        let handle = self.reader.file.clone();
        let sections =
            Sections::readable_part(Reader { file: &*handle, size: self.reader.size }, file);
        for section in &sections.headers {
            let name = sections.name(section);
            let extent @ Extent { offset, size } = Extent::from(section);
            match section.sh_type.get(LE) {
                _ if !self.reader.holds(offset, size) => {}
                elf::SHT_NOBITS => {}
                _ if section.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0 => {
                    self.code_size = Some(self.code_size.unwrap_or(0).saturating_add(size));
                }
                elf::SHT_SYMTAB | elf::SHT_DYNSYM if self.symbol_tables.len() < 2 => {
                    let strings =
                        sections.headers.get(section.sh_link.get(LE) as usize).map(Extent::from);
                    self.symbol_tables
                        .extend(strings.map(|strings| symbols::Table { entries: extent, strings }));
                }
                elf::SHT_RELA if self.relocations.len() < 2 => {
                    self.relocations.push(extent);
                }
                _ if name == b".eh_frame" => {
                    self.eh_frame = self.segment(section.sh_addr.get(LE), offset, size, false);
                }
                _ if name == b".rodata" => self.rodata = Some(extent),
                _ => self.is_go |= name == b".go.buildinfo",
            }
        }
    }
}
