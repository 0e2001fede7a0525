//! Reads one process's memory again and again, at little cost while it does not change.

use std::fs::File;
use std::os::unix::fs::FileExt;

use memleak_process::procfs::memfd::Memfds;
use memleak_process::procfs::usage::mapped_usage;
use memleak_report::model::Usage;

/// Room for the sizes at the start of `statm`.
type Statm = [u8; 64];

pub struct Meter {
    pid: u32,
    /// Opening it costs several times as much as reading it.
    statm: Option<File>,
    last: Option<(Statm, Usage)>,
    memfds: Option<Memfds>,
}

impl Meter {
    /// With `keeps_file`, it holds a descriptor.
    pub fn new(pid: u32, keeps_file: bool) -> Self {
        let statm = keeps_file.then(|| open_statm(pid)).flatten();
        Self { pid, statm, last: None, memfds: None }
    }

    /// Includes memfds from now on, if the process has any, and returns their size.
    pub fn find_memfds(&mut self) -> u64 {
        let mut memfds = Memfds::default();
        let (bytes, count) = memfds.count(self.pid);
        self.memfds = (count > 0).then_some(memfds);
        bytes
    }

    /// `None` once the process has exited, and for a kernel thread.
    pub fn read(&mut self) -> Option<Usage> {
        // `statm` costs a fraction of `status`, but lacks swap and shared memory.
        let mut statm = [0; size_of::<Statm>()];
        match &self.statm {
            Some(file) => file.read_at(&mut statm, 0).ok()?,
            None => open_statm(self.pid)?.read_at(&mut statm, 0).ok()?,
        };
        // It is all zeros once the main thread has exited, whatever the others do.
        let is_telling = !statm.starts_with(b"0 ");
        let mapped = match self.last {
            Some((before, usage)) if before == statm && is_telling => usage,
            _ => mapped_usage(self.pid)?,
        };
        self.last = Some((statm, mapped));
        let (memfd_bytes, memfd_count) =
            self.memfds.as_mut().map_or((0, 0), |it| it.count(self.pid));
        Some(Usage { memfd_bytes, memfd_count, ..mapped })
    }
}

fn open_statm(pid: u32) -> Option<File> {
    File::open(format!("/proc/{pid}/statm")).ok()
}
