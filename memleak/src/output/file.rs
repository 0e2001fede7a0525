//! Writing files as root, in directories where others may have been first.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::process::geteuid;

/// Who may read a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Owner,
    /// Whoever could read the file that it replaces, or else whom the umask allows.
    Usual,
}

/// Gives `path` these contents all at once, or leaves it as it was. A symbolic link there is
/// replaced, never followed. Returns the new file, at its end.
pub fn replace(path: &Path, contents: &[u8], readers: Readers) -> io::Result<File> {
    let mut temp = TempFile::beside(path, readers)?;
    temp.file.write_all(contents)?;
    temp.file.sync_data()?;
    fs::renameat(&temp.directory, &temp.name, &temp.directory, file_name(path)?)?;
    temp.file.try_clone()
}

/// Fails as [`replace`] would for lack of a directory or a permission, and changes nothing.
pub fn check_replaceable(path: &Path) -> io::Result<()> {
    TempFile::beside(path, Readers::Owner).map(drop)
}

/// Opens a character device, or a FIFO that no other user could have planted, for writing.
pub fn open_stream(path: &Path) -> io::Result<File> {
    // Opening a FIFO waits for its reader, so it is checked on a bare path first.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = fs::openat(directory_of(path)?, file_name(path)?, flags, Mode::empty())?;
    let status = fs::fstat(&found)?;
    match FileType::from_raw_mode(status.st_mode) {
        FileType::Fifo if !trusted(status.st_uid) => Err(io::Error::other(format!(
            "it is a FIFO of user {}, who could read the report; name one of your own",
            status.st_uid
        ))),
        FileType::Fifo | FileType::CharacterDevice => {
            let link = format!("/proc/self/fd/{}", found.as_raw_fd());
            let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
            Ok(fs::open(link, flags, Mode::empty())?.into())
        }
        _ => Err(io::Error::other("it is no longer a FIFO or a device")),
    }
}

/// A new file under a hidden name, which is removed on drop unless it was renamed.
struct TempFile {
    directory: OwnedFd,
    name: OsString,
    file: File,
}

impl TempFile {
    fn beside(path: &Path, readers: Readers) -> io::Result<Self> {
        let directory = directory_of(path)?;
        // The mode of someone else's file is as untrusted as their link.
        let inherited = fs::statat(&directory, file_name(path)?, AtFlags::SYMLINK_NOFOLLOW)
            .ok()
            .filter(|old| FileType::from_raw_mode(old.st_mode).is_file() && trusted(old.st_uid))
            .map(|old| old.st_mode & 0o666);
        let exact_mode = if readers == Readers::Owner { Some(0o600) } else { inherited };
        let mode = Mode::from_raw_mode(exact_mode.unwrap_or(0o666));
        let name = OsString::from(format!(".memleak-{:016x}.tmp", fastrand::u64(..)));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&directory, &name, flags, mode)?.into();
        let temp = Self { directory, name, file };
        if exact_mode.is_some() {
            // This only gives back what the umask took, and some file systems have no modes.
            let _ = fs::fchmod(&temp.file, mode);
        }
        Ok(temp)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
    }
}

fn file_name(path: &Path) -> io::Result<&OsStr> {
    path.file_name()
        .filter(|_| !path.as_os_str().as_bytes().ends_with(b"/"))
        .ok_or_else(|| io::Error::other("it names a directory; add a file name"))
}

/// Opens the directory that holds `path`, by no link that another user could have planted.
pub fn directory_of(path: &Path) -> io::Result<OwnedFd> {
    let start = fs::openat(CWD, ".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    // As many as the kernel follows.
    let mut links_left = 40;
    walk(start, path.parent().unwrap_or(path), &mut links_left)
}

/// Resolves a path a step at a time, following only the links that root or our user made.
fn walk(mut here: OwnedFd, path: &Path, links_left: &mut u32) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    for step in path {
        let next = fs::openat(&here, step, flags | OFlags::NOFOLLOW, Mode::empty())?;
        let status = fs::fstat(&next)?;
        here = if !FileType::from_raw_mode(status.st_mode).is_symlink() {
            next
        } else if fs::fstatfs(&next)?.f_type == fs::PROC_SUPER_MAGIC {
            // The kernel makes these, and their text does not say where they lead.
            fs::openat(&here, step, flags, Mode::empty())?
        } else if trusted(status.st_uid) {
            *links_left = links_left.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
            let target = fs::readlinkat(&next, "", Vec::new())?;
            walk(here, Path::new(OsStr::from_bytes(target.as_bytes())), links_left)?
        } else {
            return Err(io::Error::other(format!(
                "{} is a symbolic link that user {} made; name the real directory",
                step.display(),
                status.st_uid
            )));
        };
    }
    Ok(here)
}

/// Whether a file's owner is root or the user who runs memleak, directly or through sudo.
pub fn trusted(owner: u32) -> bool {
    let invoker = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    owner == 0 || owner == geteuid().as_raw() || Some(owner) == invoker
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_link_in_the_files_place_is_replaced_and_its_target_kept() {
        let directory = tempfile::tempdir().unwrap();
        let [precious, report] = ["precious", "report"].map(|name| directory.path().join(name));
        fs::write(&precious, "kept").unwrap();
        symlink(&precious, &report).unwrap();
        replace(&report, b"new", Readers::Usual).unwrap();
        assert_eq!(fs::read(precious).unwrap(), b"kept");
        assert_eq!(fs::read(report).unwrap(), b"new");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    }

    #[test]
    fn our_own_links_to_directories_are_followed_but_not_for_ever() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        fs::create_dir(path("real")).unwrap();
        symlink("real/../real", path("link")).unwrap();
        symlink("loop", path("loop")).unwrap();
        replace(&path("link/report"), b"new", Readers::Usual).unwrap();
        assert_eq!(fs::read(path("real/report")).unwrap(), b"new");
        assert!(check_replaceable(&path("loop/report")).is_err());
    }

    #[test]
    fn a_file_keeps_its_mode_unless_it_must_be_private() {
        let directory = tempfile::tempdir().unwrap();
        let report = directory.path().join("report");
        fs::write(&report, "old").unwrap();
        fs::set_permissions(&report, fs::Permissions::from_mode(0o660)).unwrap();
        let mode_after = |readers| {
            replace(&report, b"new", readers).unwrap().metadata().unwrap().permissions().mode()
        };
        assert_eq!(mode_after(Readers::Usual) & 0o777, 0o660);
        assert_eq!(mode_after(Readers::Owner) & 0o777, 0o600);
    }

    #[test]
    fn a_failure_leaves_nothing_behind() {
        let directory = tempfile::tempdir().unwrap();
        let occupied = directory.path().join("occupied");
        fs::create_dir(&occupied).unwrap();
        assert!(replace(&occupied, b"new", Readers::Usual).is_err());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
