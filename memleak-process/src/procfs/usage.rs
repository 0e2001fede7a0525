//! What the kernel says of a process's memory.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use memleak_report::model::Usage;

use super::memfd::Memfds;

/// The process's memory now, unless it has gone.
pub fn usage(pid: u32, memfds: &mut Memfds) -> Option<Usage> {
    let (memfd_bytes, memfd_count) = memfds.count(pid);
    Some(Usage { memfd_bytes, memfd_count, ..mapped_usage(pid)? })
}

/// The same without its memfds, which are dear to find.
pub fn mapped_usage(pid: u32) -> Option<Usage> {
    through_live_thread(pid, |directory| {
        let status = read_lossy(&directory.join("status"))?;
        let bytes = |name| Some(field(&status, name)? * 1024);
        Some(Usage {
            virtual_bytes: bytes("VmSize:")?,
            anonymous_bytes: bytes("RssAnon:")?,
            file_bytes: bytes("RssFile:")?,
            shared_bytes: bytes("RssShmem:")?,
            swap_bytes: bytes("VmSwap:")?,
            ..Usage::default()
        })
    })
}

/// The size of a transparent huge page, if the host gives those to every process unasked.
pub fn huge_page_bytes() -> Option<u64> {
    let read = |name| read_lossy(&Path::new("/sys/kernel/mm/transparent_hugepage").join(name));
    read("enabled")?.contains("[always]").then(|| read("hpage_pmd_size")?.trim().parse().ok())?
}

/// Tries `read` on the process's directory in `/proc`, then on each thread's: once the main thread
/// has exited, only the others show the address space.
pub fn through_live_thread<T>(pid: u32, read: impl Fn(&Path) -> Option<T>) -> Option<T> {
    read(Path::new(&format!("/proc/{pid}"))).or_else(|| {
        super::process::threads(pid).ok()?.find_map(|tid| read(Path::new(&format!("/proc/{tid}"))))
    })
}

/// Names of processes and files need not be UTF-8.
pub fn read_lossy(path: &Path) -> Option<String> {
    // A file in /proc has no size to go by, so `fs::read` would take it in many small pieces.
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number that follows `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().filter(|line| line.starts_with(name)).find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_process_has_usage() {
        let usage = usage(std::process::id(), &mut Memfds::default()).unwrap();
        assert!(usage.anonymous_bytes > 0 && usage.virtual_bytes > usage.resident_bytes());
        assert_eq!(super::usage(u32::MAX, &mut Memfds::default()), None);
    }
}
