//! The mappings of a process, as `/proc/PID/maps` and `smaps` list them.
//!
//! The `procfs` crate gives up on the whole list at a path that is not UTF-8, so this parses bytes.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::usage::through_live_thread;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// Where in the file it starts.
    pub offset: u64,
    /// The file's device and inode, or zeros.
    pub file_id: (u64, u64),
    /// As listed: empty, a name such as `[heap]`, or a path that may end in " (deleted)".
    pub path: PathBuf,
}

/// In order of address. `directory` is a live thread's, in `/proc`.
pub fn read(directory: &Path) -> io::Result<Vec<Mapping>> {
    let text = std::fs::read(directory.join("maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}

/// The same, through any thread that still has the address space.
pub fn of_process(pid: u32) -> Option<Vec<Mapping>> {
    through_live_thread(pid, |directory| read(directory).ok().filter(|list| !list.is_empty()))
}

impl Mapping {
    /// A line of `maps`, or a mapping's first line in `smaps`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (permissions, offset) = (field()?, hex(field()?)?);
        let (major, minor) = field()?.split_once(':')?;
        let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
        Some(Self {
            range: hex(start)?..hex(end)?,
            readable: permissions.contains('r'),
            writable: permissions.contains('w'),
            executable: permissions.contains('x'),
            shared: permissions.ends_with('s'),
            offset,
            file_id: (device, field()?.parse().ok()?),
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    /// The path of the mapped file, even if it has been deleted.
    pub fn file(&self) -> Option<&Path> {
        self.path.is_absolute().then(|| without_deleted(&self.path))
    }
}

pub(super) fn without_deleted(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).as_ref()
}
