//! The section headers of an ELF file, and the sections that link it to its debug files.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_NOBITS, SectionHeader64};
use rustix::fs::MemfdFlags;

use super::reader::{Extent, Reader};

const MAX_NAMES_BYTES: u64 = 1 << 20;
/// The names that are looked for are shorter.
const MAX_NAME_BYTES: usize = 32;
const MAX_LINK_BYTES: u64 = 8 << 10;
const MAX_COPY_BYTES: u64 = 256 << 20;

pub struct Sections<'file> {
    reader: Reader<&'file File>,
    table_offset: u64,
    pub(super) headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl<'file> Sections<'file> {
    /// `None` unless it is an ELF file whose section headers and their names can all be read.
    pub fn read(file: &'file File) -> Option<Self> {
        let reader = Reader::new(file).ok()?;
        let header = reader.file_header().ok()?;
        let sections = Self::readable_part(reader, &header);
        let names = sections.headers.get(usize::from(header.e_shstrndx.get(LE)))?;
        (names.sh_size.get(LE) == sections.names.len() as u64).then_some(sections)
    }

    /// The headers and the names are each empty if they are damaged.
    pub(super) fn readable_part(reader: Reader<&'file File>, header: &FileHeader64<LE>) -> Self {
        let table_offset = header.e_shoff.get(LE);
        let headers = reader.array(table_offset, header.e_shnum.get(LE).into()).unwrap_or_default();
        let names = headers.get(usize::from(header.e_shstrndx.get(LE))).map(Extent::from);
        let names = names.and_then(|at| reader.read(at.offset, at.size.min(MAX_NAMES_BYTES)).ok());
        Self { reader, table_offset, headers, names: names.unwrap_or_default() }
    }

    pub(super) fn name(&self, section: &SectionHeader64<LE>) -> &[u8] {
        let rest = self.names.get(section.sh_name.get(LE) as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)])
            .map_or(&[], CStr::to_bytes)
    }

    /// The indexes of the sections called `name`.
    fn called(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.headers.len())
            .filter(move |&index| self.name(&self.headers[index]) == name.as_bytes())
    }

    fn find(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let header = &self.headers[self.called(name).next()?];
        (header.sh_type.get(LE) != SHT_NOBITS && header.sh_size.get(LE) > 0).then_some(header)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn contents(&self, name: &str) -> Option<Vec<u8>> {
        let Extent { offset, size } = self.find(name)?.into();
        (size <= MAX_LINK_BYTES).then(|| self.reader.read(offset, size).ok())?
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        // Three words of header and the owner's name, "GNU", come first.
        let note = self.contents(".note.gnu.build-id")?;
        let length = u32::from_le_bytes(*note.get(4..)?.first_chunk()?) as usize;
        Some(note.get(16..)?.get(..length)?.to_vec())
    }

    /// The name and the CRC of the file that holds this one's debug information.
    pub fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let (name, rest) = self.link(".gnu_debuglink")?;
        Some((name, u32::from_le_bytes(*rest.last_chunk()?)))
    }

    /// The path and the build id of the file into which dwz moved what several files share.
    pub fn shared_link(&self) -> Option<(PathBuf, Vec<u8>)> {
        self.link(".gnu_debugaltlink")
    }

    fn link(&self, section: &str) -> Option<(PathBuf, Vec<u8>)> {
        let bytes = self.contents(section)?;
        let end = bytes.iter().position(|&byte| byte == 0)?;
        Some((OsStr::from_bytes(&bytes[..end]).into(), bytes[end + 1..].to_vec()))
    }

    /// A copy in memory that links to no other file, except to `shared` (a path and a build id).
    pub fn relinked(&self, shared: Option<(&str, &[u8])>) -> io::Result<File> {
        let length = self.reader.size;
        if length > MAX_COPY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let copy = File::from(rustix::fs::memfd_create("debug", MemfdFlags::CLOEXEC)?);
        let mut offset = 0;
        while offset < length {
            let left = (length - offset) as usize;
            if rustix::fs::sendfile(&copy, self.reader.file, Some(&mut offset), left)? == 0 {
                break;
            }
        }
        // The original may have changed since it was parsed; the copy cannot.
        let parsed = Sections::read(&copy).ok_or(io::ErrorKind::InvalidData)?;
        for name in [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"] {
            for index in parsed.called(name) {
                let mut header = parsed.headers[index];
                if let (".gnu_debugaltlink", Some((path, build_id))) = (name, shared) {
                    let link = [path.as_bytes(), &[0], build_id].concat();
                    copy.write_all_at(&link, length)?;
                    header.sh_flags.set(LE, 0);
                    header.sh_offset.set(LE, length);
                    header.sh_size.set(LE, link.len() as u64);
                } else {
                    header.sh_name.set(LE, header.sh_name.get(LE) + 1);
                }
                let place = parsed.table_offset + (index * size_of_val(&header)) as u64;
                copy.write_all_at(object::bytes_of(&header), place)?;
            }
        }
        Ok(copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_headers_are_survived() {
        let original = std::fs::read("/bin/true").unwrap();
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&original, 0).unwrap();
        let sections = Sections::read(&file).unwrap();
        assert!(sections.has(".dynsym") && !sections.has(".dyn") && sections.build_id().is_some());
        let table = sections.table_offset as usize;

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..40) {
                let at = [random.usize(40..64), random.usize(table - 400..bytes.len())];
                bytes[at[usize::from(random.u8(..) > 8)]] =
                    [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            file.write_all_at(&bytes, 0).unwrap();
            let Some(sections) = Sections::read(&file) else { continue };
            let _ = (sections.build_id(), sections.debug_link(), sections.shared_link());
            let copy = sections.relinked(None).unwrap();
            assert!(Sections::read(&copy).is_none_or(|copy| copy.debug_link().is_none()));
        }
    }
}
