//! The little that memleak itself reads of an ELF file's sections: which exist, and the links to
//! other files. Every read is bounded, since the file may be the target's own work.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::LittleEndian as LE;
use object::elf::{ELFMAG, FileHeader64, SHT_NOBITS, SectionHeader64};
use rustix::fs::MemfdFlags;

const MAX_NAMES: u64 = 1 << 20;
const MAX_LINK: u64 = 8 << 10;
const MAX_COPY: u64 = 256 << 20;

pub struct Sections<'file> {
    file: &'file File,
    table_offset: u64,
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl<'file> Sections<'file> {
    pub fn read(file: &'file File) -> Option<Self> {
        let header = read(file, 0, size_of::<FileHeader64<LE>>() as u64)?;
        let (header, _) = object::from_bytes::<FileHeader64<LE>>(&header).ok()?;
        (header.e_ident.magic == ELFMAG).then_some(())?;
        let (table_offset, count) = (header.e_shoff.get(LE), usize::from(header.e_shnum.get(LE)));
        let table = read(file, table_offset, (count * size_of::<SectionHeader64<LE>>()) as u64)?;
        let headers = object::slice_from_bytes(&table, count).ok()?.0.to_vec();
        let names =
            contents(file, headers.get(usize::from(header.e_shstrndx.get(LE)))?, MAX_NAMES)?;
        Some(Self { file, table_offset, headers, names })
    }

    /// The indexes of the sections called `name`.
    fn called(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.headers.len()).filter(move |&index| {
            let text = self.names.get(self.headers[index].sh_name.get(LE) as usize..);
            text.and_then(|text| text.strip_prefix(name.as_bytes())?.first()) == Some(&0)
        })
    }

    fn find(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let header = &self.headers[self.called(name).next()?];
        (header.sh_type.get(LE) != SHT_NOBITS && header.sh_size.get(LE) > 0).then_some(header)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        // Three words of header and the owner's name, "GNU", come first.
        let note = contents(self.file, self.find(".note.gnu.build-id")?, MAX_LINK)?;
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
        let bytes = contents(self.file, self.find(section)?, MAX_LINK)?;
        let end = bytes.iter().position(|&byte| byte == 0)?;
        Some((OsStr::from_bytes(&bytes[..end]).into(), bytes[end + 1..].to_vec()))
    }

    /// A copy in memory that links to no other file, except to `shared` (a path and a build id).
    pub fn relinked(&self, shared: Option<(&str, &[u8])>) -> io::Result<File> {
        let length = self.file.metadata()?.len();
        if length > MAX_COPY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let copy = File::from(rustix::fs::memfd_create("debug", MemfdFlags::CLOEXEC)?);
        let mut offset = 0;
        while offset < length {
            let left = (length - offset) as usize;
            if rustix::fs::sendfile(&copy, self.file, Some(&mut offset), left)? == 0 {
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

fn contents(file: &File, header: &SectionHeader64<LE>, limit: u64) -> Option<Vec<u8>> {
    let size = Some(header.sh_size.get(LE)).filter(|&size| size <= limit)?;
    read(file, header.sh_offset.get(LE), size)
}

fn read(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    // Some files in /proc are regular, have no length, and block or consume when they are read.
    (offset.checked_add(size)? <= file.metadata().ok()?.len()).then_some(())?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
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
