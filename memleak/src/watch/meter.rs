//! Reads one process's memory again and again, at little cost while it does not change.

use std::fs::File;
use std::io::Read;

use memleak_process::procfs::memfd::Memfds;
use memleak_process::procfs::usage::usage;
use memleak_report::model::Usage;

/// Room for the sizes at the start of `statm`.
type Statm = [u8; 64];

pub struct Meter {
    pid: u32,
    last: Option<(Statm, Usage)>,
    memfds: Memfds,
}

impl Meter {
    pub fn new(pid: u32) -> Self {
        Self { pid, last: None, memfds: Memfds::default() }
    }

    /// `None` once the process has exited.
    pub fn read(&mut self) -> Option<Usage> {
        // `statm` costs a fraction of `status`, but lacks swap and shared memory.
        let mut statm = [0; size_of::<Statm>()];
        let mut file = File::open(format!("/proc/{}/statm", self.pid)).ok()?;
        let length = file.read(&mut statm).ok()?;
        // It is all zeros once the main thread has exited, whatever the others do.
        let is_telling = !statm[..length].starts_with(b"0 ");
        let now = match self.last {
            Some((before, usage)) if before == statm && is_telling && usage.memfd_count == 0 => {
                usage
            }
            _ => usage(self.pid, &mut self.memfds)?,
        };
        // Listing descriptors is dear, and a process that leaks memfds has some already.
        if now.memfd_count == 0 {
            self.memfds.stop_counting();
        }
        self.last = Some((statm, now));
        Some(now)
    }
}
