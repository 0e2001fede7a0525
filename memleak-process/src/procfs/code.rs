//! The executable memory of a process, and the files behind it.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, Mode, OFlags};

use super::maps::{self, Mapping, without_deleted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub origin: CodeKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// `path` is as the process sees it.
    File {
        path: PathBuf,
        inode: u64,
    },
    Vdso,
    Anonymous,
}

/// Tells files apart, and a file from what it was before it was overwritten in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

/// A mapped file, found but not opened: opening a device or a FIFO can have effects.
pub struct Found {
    handle: File,
    pub identity: FileIdentity,
}

/// In order of address. `tid` is any live thread of the process.
pub fn list(tid: NonZeroU32) -> io::Result<Vec<Code>> {
    let mappings = maps::read(Path::new(&format!("/proc/{tid}")))?;
    Ok(mappings.into_iter().filter_map(Code::of).collect())
}

impl Code {
    fn of(mapping: Mapping) -> Option<Self> {
        let origin = match (mapping.file(), mapping.path.as_os_str().as_bytes()) {
            _ if !mapping.executable => return None,
            (Some(path), _) => CodeKind::File { path: path.into(), inode: mapping.file_id.1 },
            (_, b"[vdso]") => CodeKind::Vdso,
            // The return probes' trampoline must stay unknown for the unwinder to see through it.
            (_, b"[vsyscall]" | b"[uprobes]" | b"[uprobes-trampoline]") => return None,
            _ => CodeKind::Anonymous,
        };
        Some(Self { addresses: mapping.range, file_offset: mapping.offset, origin })
    }

    /// The very file that is mapped, even in a container or after it was replaced on disk. Without
    /// the capability for that, the file at its path will do if it is still the same one.
    pub fn find_file(&self, tid: NonZeroU32) -> io::Result<Found> {
        let CodeKind::File { path, inode } = &self.origin else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let Range { start, end } = self.addresses;
        match Found::at(format!("/proc/{tid}/map_files/{start:x}-{end:x}").into()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mut rooted = PathBuf::from(format!("/proc/{tid}/root"));
                rooted.as_mut_os_string().push(path);
                Found::at(rooted).ok().filter(|found| found.identity.inode == *inode).ok_or(error)
            }
            // Since the listing, another file may have been mapped at the same addresses.
            Ok(found) if found.identity.inode != *inode && !found.is_at(path) => {
                Err(io::ErrorKind::NotFound.into())
            }
            result => result,
        }
    }
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.size(), modified }
    }
}

impl Found {
    fn at(path: PathBuf) -> io::Result<Self> {
        let handle =
            File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        Ok(Self { handle, identity: FileIdentity::of(&metadata) })
    }

    /// On some file systems the listing's inode is not the one that `stat` gives.
    fn is_at(&self, path: &Path) -> bool {
        std::fs::read_link(format!("/proc/self/fd/{}", self.handle.as_raw_fd()))
            .is_ok_and(|link| without_deleted(&link) == path)
    }

    pub fn open(&self) -> io::Result<File> {
        reopen(&self.handle)
    }
}

/// Whether a mapping's path names memory and not a file, as where some JITs keep their code.
pub fn is_shared_memory(path: &Path) -> bool {
    ["/memfd:", "/dev/", "/SYSV"].iter().any(|start| path.to_string_lossy().starts_with(start))
}

/// Opens for reading what an `O_PATH` handle names, without waiting for the holder of a lease.
pub fn reopen(handle: &File) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}

/// The vDSO as a file. Every 64-bit process has the same one, so this is a copy of our own.
pub fn vdso() -> io::Result<File> {
    let ours = list(super::process::own_pid())?;
    let vdso = ours
        .into_iter()
        .find(|code| code.origin == CodeKind::Vdso)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; (vdso.addresses.end - vdso.addresses.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, vdso.addresses.start)?;
    let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&image)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    fn parse(line: &[u8]) -> Option<Code> {
        Code::of(Mapping::parse(line).unwrap())
    }

    #[test]
    fn paths_keep_their_spaces_and_odd_bytes() {
        let code =
            parse(b"7f00-7f80 r-xp 00026000 fe:00 77     /opt/my lib/\xff.so (deleted)").unwrap();
        let path = OsStr::from_bytes(b"/opt/my lib/\xff.so").into();
        let origin = CodeKind::File { path, inode: 77 };
        assert_eq!(code, Code { addresses: 0x7f00..0x7f80, file_offset: 0x26000, origin });
    }

    #[test]
    fn only_code_that_can_hold_frames_is_listed() {
        assert_eq!(parse(b"1000-2000 rwxp 00000000 00:00 0 ").unwrap().origin, CodeKind::Anonymous);
        assert_eq!(parse(b"1000-2000 rw-p 00000000 00:00 0 [heap]"), None);
        assert_eq!(parse(b"1000-2000 --xp 00000000 00:00 0   [uprobes]"), None);
    }
}
