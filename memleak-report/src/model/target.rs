//! Who was traced: what to call the processes, and how to know one again.

use std::collections::BTreeSet;

use super::{Container, Process, Target};
use crate::units::{count, printable};

/// More PIDs or programs than this are only counted.
const MAX_LISTED: usize = 4;
/// Linux hands out a lower PID only once in each PID namespace, so a container's service gets the
/// same one at each start.
const MIN_RECYCLED_PID: u32 = 300;
/// How far the clock's usual adjustments move a start time between two runs.
const MAX_DRIFT_SECONDS: i64 = 5;

impl Target {
    /// The process that stands for the target: workers come and go, their master stays.
    pub fn eldest(&self) -> Option<&Process> {
        let age = |it: &&Process| (it.start_ticks.unwrap_or(u64::MAX), it.started, it.pid);
        self.processes.iter().min_by_key(age)
    }

    pub fn containers(&self) -> BTreeSet<&Container> {
        self.processes.iter().filter_map(|process| process.container.as_ref()).collect()
    }

    /// "api (PID 4242)", or for several programs "api (PID 4242), worker (PIDs 17, 18)", given
    /// the words for one PID and for several. Safe to show.
    pub fn describe(&self, words: [&str; 2]) -> String {
        let programs = self.programs();
        if programs.len() < 2 {
            let pids: Vec<_> = self.processes.iter().map(|process| process.pid).collect();
            return with_pids(&self.name, &pids, words);
        }
        self.list(&programs, |name, pids| with_pids(name, pids, words))
    }

    /// "api", or "api, worker". Safe to show.
    pub fn title(&self) -> String {
        match &self.programs()[..] {
            [] | [_] => printable(&self.name),
            programs => self.list(programs, |name, _| printable(name)),
        }
    }

    fn list(&self, programs: &[(&str, Vec<u32>)], each: impl Fn(&str, &[u32]) -> String) -> String {
        let mut parts: Vec<_> =
            programs.iter().take(MAX_LISTED).map(|(name, pids)| each(name, pids)).collect();
        let more = programs.len() - parts.len();
        parts.extend((more > 0).then(|| format!("and {more} more")));
        if programs.iter().any(|&(name, _)| name == self.name) {
            parts.join(", ")
        } else {
            format!("{}: {}", printable(&self.name), parts.join(", "))
        }
    }

    /// The PIDs under each name.
    fn programs(&self) -> Vec<(&str, Vec<u32>)> {
        let mut programs: Vec<(&str, Vec<u32>)> = Vec::new();
        for process in &self.processes {
            let name = process.name.as_deref().unwrap_or(&self.name);
            match programs.iter_mut().find(|(known, _)| *known == name) {
                Some((_, pids)) => pids.push(process.pid),
                None => programs.push((name, vec![process.pid])),
            }
        }
        programs
    }
}

fn with_pids(name: &str, pids: &[u32], [one, several]: [&str; 2]) -> String {
    let name = printable(name);
    match pids {
        [] => name,
        [pid] => format!("{name} ({one} {pid})"),
        _ if pids.len() > MAX_LISTED => format!("{name} ({} processes)", count(pids.len() as u64)),
        _ => {
            let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
            format!("{name} ({several} {})", pids.join(", "))
        }
    }
}

impl Process {
    /// Whether two snapshots of one boot show the same process. `started` moves when the clock is
    /// set, which is far likelier than that a service draws its old PID again. So without
    /// `start_ticks` the PID decides, unless it is one that a container repeats.
    pub fn is(&self, other: &Self) -> bool {
        let drift = self.started.duration_since(other.started).as_secs().abs();
        self.pid == other.pid
            && match self.start_ticks.zip(other.start_ticks) {
                Some((ours, theirs)) => ours == theirs,
                None => self.pid >= MIN_RECYCLED_PID || drift < MAX_DRIFT_SECONDS,
            }
    }
}
