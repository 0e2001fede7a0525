//! What the kernel tells of its out-of-memory kills.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use memleak_report::model::LoggedKill;

use super::limit;
use super::usage::field;
use crate::clock::monotonic_now;

const MACHINE_COUNTERS: &str = "/proc/vmstat";
/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;

/// Counts the kills in a process's cgroup. The kernel counts each before it sends the signal.
///
/// A service manager removes the cgroup as soon as it is empty, so the counters of its ancestors and
/// of the machine stand by. All are held open, since a restart makes a new cgroup at the same path.
pub struct KillCounter {
    /// The widest first, each with its last value.
    counters: Vec<(File, u64)>,
}

impl KillCounter {
    pub fn of(pid: u32) -> Self {
        let paths = limit::event_files(pid).into_iter().chain([PathBuf::from(MACHINE_COUNTERS)]);
        let files = paths.rev().filter_map(|path| File::open(path).ok());
        Self { counters: files.filter_map(|file| read(&file).map(|it| (file, it))).collect() }
    }

    /// The kills since the last call, by the narrowest counter that still exists. That one is read
    /// last, so a kill in the middle of the reading cannot be in the wider ones alone.
    pub fn take(&mut self) -> u64 {
        let mut kills = 0;
        for (file, last) in &mut self.counters {
            if let Some(count) = read(file) {
                kills = count.saturating_sub(std::mem::replace(last, count));
            }
        }
        kills
    }
}

fn read(mut file: &File) -> Option<u64> {
    file.rewind().ok()?;
    field(&std::io::read_to_string(file).ok()?, "oom_kill")
}

/// The kills of processes called `name` that are still in the kernel's log, if that may be read.
pub fn logged_kills(name: &str) -> Vec<LoggedKill> {
    if File::open(MACHINE_COUNTERS).ok().and_then(|file| read(&file)) == Some(0) {
        return Vec::new();
    }
    let log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
    let Ok(mut log) = log else { return Vec::new() };
    let boot = Timestamp::now().checked_sub(Duration::from_nanos(monotonic_now()));
    let (boot, mut record, mut kills) = (boot.unwrap_or_default(), [0; 8192], Vec::new());
    loop {
        match log.read(&mut record) {
            Ok(length @ 1..) => {
                let kill = parse_kill(&String::from_utf8_lossy(&record[..length]), name);
                kills.extend(kill.and_then(|(pid, uptime)| {
                    Some(LoggedKill { pid, at: boot.checked_add(uptime).ok()? })
                }));
            }
            // The record was overwritten, and the next read has the oldest that is left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return kills,
        }
    }
}

/// A record is `PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT`. Only the kernel can write one whose
/// priority is below 8.
fn parse_kill(record: &str, name: &str) -> Option<(u32, Duration)> {
    let (head, text) = record.split_once(';')?;
    let mut head = head.split(',').map(str::parse::<u64>);
    head.next()?.ok().filter(|&priority| priority < 8)?;
    let uptime = Duration::from_micros(head.nth(1)?.ok()?);
    let (pid, rest) = text.split_once("Killed process ")?.1.split_once(" (")?;
    let logged = rest.split_once(") total-vm:")?.0;
    let is_ours = logged == name || logged.len() == NAME_BYTES && name.starts_with(logged);
    is_ours.then_some((pid.parse().ok()?, uptime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_is_the_kernels_own_record_of_a_process_of_that_name() {
        let record = |priority, name| {
            format!(
                "{priority},512,7000000,-;Memory cgroup out of memory: Killed process 812 ({name}) \
                 total-vm:70000kB, anon-rss:65000kB\n"
            )
        };
        let kill = Some((812, Duration::from_secs(7)));
        assert_eq!(parse_kill(&record(3, "api"), "api"), kill);
        assert_eq!(parse_kill(&record(3, "payments-gatewa"), "payments-gateway"), kill);
        assert_eq!(parse_kill(&record(3, "api"), "api-worker"), None);
        assert_eq!(parse_kill(&record(11, "api"), "api"), None);
    }
}
