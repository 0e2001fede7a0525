//! Finds the ends of a service's processes, and the last snapshot before each.

use std::cmp::Reverse;

use super::lives::{Entry, Life, Service};
use super::{SnapshotLocation, Trend};
use crate::analysis::culprit;
use crate::analysis::verdict::MIN_WINDOWS;
use crate::model::{Death, Exit, LoggedKill, Process, SIGKILL, Snapshot};

/// So many deaths get their snapshot: the out-of-memory kills first, and the newest of those.
const MAX_DETAILED: usize = 5;

/// A death, and the places of its life and of the last snapshot before it.
struct Found {
    death: Death,
    life: usize,
    entry: usize,
}

impl Trend {
    /// The newest first.
    pub(super) fn deaths_of(
        &self,
        service: &Service,
        load: &mut impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> Vec<Death> {
        let mut found: Vec<_> =
            (0..service.lives.len()).flat_map(|life| find(&service.lives, life)).collect();
        found.sort_by_key(|Found { death, .. }| Reverse((death.is_oom_kill(), death.at)));
        for Found { death, life, entry } in found.iter_mut().take(MAX_DETAILED) {
            let last = self.last_snapshot(&service.lives[*life], *entry, load);
            death.snapshot = last.map(|last| Box::new(culprit::excerpt(last)));
        }
        found.sort_by_key(|found| Reverse(found.death.at));
        found.into_iter().map(|found| found.death).collect()
    }

    /// A continuous trace has judged its own history. Separate windows have to be added up.
    fn last_snapshot(
        &self,
        life: &Life,
        entry: usize,
        load: &mut impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> Option<Snapshot> {
        let entries = &life.entries[..=entry];
        if entries.chunk_by(|a, b| b.continues(a)).count() < MIN_WINDOWS {
            return load(entries[entry].location);
        }
        let mut life = life.clone();
        life.entries.truncate(entry + 1);
        self.report(Service { lives: vec![life] }, load)
    }
}

fn find(lives: &[Life], place: usize) -> Vec<Found> {
    let life = &lives[place];
    let Some(last) = life.entries.len().checked_sub(1) else { return Vec::new() };
    let mut found: Vec<Found> = Vec::new();
    let mut add = |process: Process, at, entry: usize| match found
        .iter_mut()
        .find(|known| known.death.process.is(&process))
    {
        Some(known) if process.exit.is_some_and(|exit| exit.out_of_memory) => {
            known.death.process.exit = process.exit;
        }
        Some(_) => {}
        None => {
            let last_seen = life.entries[entry].window.end();
            let death = Death { process, at, last_seen, snapshot: None };
            found.push(Found { death, life: place, entry });
        }
    };

    for (index, entry) in life.entries.iter().enumerate() {
        for process in &entry.exited {
            let at = process.exit.and_then(|exit| exit.at).unwrap_or(entry.window.end());
            add(process.clone(), at, before_exit(&life.entries[..=index]));
        }
    }
    let same_boot = lives[place..].iter().filter(|later| later.boot_id == life.boot_id);
    for &LoggedKill { pid, at } in same_boot.flat_map(|later| &later.logged_kills) {
        if let Some(process) = life.processes.get(&pid).filter(|process| process.started < at) {
            let exit =
                Exit { code: None, signal: Some(SIGKILL), out_of_memory: true, at: Some(at) };
            let entry = life.entries.iter().rposition(|entry| entry.window.start < at);
            add(Process { exit: Some(exit), ..process.clone() }, at, entry.unwrap_or(0));
        }
    }
    if let Some((process, next)) = life.process.as_ref().zip(lives.get(place + 1)) {
        let at = next.process.as_ref().map_or(next.start(), |next| next.started);
        add(Process { exit: None, ..process.clone() }, at.max(life.end()), last);
    }
    found
}

/// The last of `entries` reports an exit. It has the dead process's memory only if no other process
/// of the target outlived that one.
fn before_exit(entries: &[Entry]) -> usize {
    let held = |entry: &Entry| entry.memory.map_or(0, |memory| memory.end.footprint_bytes());
    match entries {
        [.., before, last] if held(last) < held(before) / 10 * 9 => entries.len() - 2,
        _ => entries.len() - 1,
    }
}
