//! Sorts snapshots into services, a service into the lives of its process, and a life into windows.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::SnapshotLocation;
use super::counts::Keys;
use super::digest::{Digest, Memory, Rows};
use crate::analysis::matching::{self, Identity};
use crate::model::{LoggedKill, Module, Process, Restart, ViewKind, Window};

/// A life remembers this many of its processes.
const MAX_PROCESSES: usize = 4096;

/// One snapshot.
#[derive(Clone)]
pub(super) struct Entry {
    pub location: SnapshotLocation,
    run: u64,
    pub window: Window,
    pub memory: Option<Memory>,
    /// Its census, packed by [`Keys`].
    pub count: Option<Box<[u8]>>,
    pub views: [Option<EntryView>; ViewKind::COUNT],
    /// The eldest process if it has exited, and any that ran out of memory.
    pub exited: Vec<Process>,
}

#[derive(Clone)]
pub(super) struct EntryView {
    pub bytes: u64,
    /// Its net bytes allow for the frees of older blocks, so what is in use at either end cancels.
    pub balanced: bool,
    /// It lists every site.
    pub whole: bool,
    pub rows: Rows,
}

/// The snapshots of one process, oldest first.
#[derive(Clone)]
pub(super) struct Life {
    pub boot_id: String,
    pub process: Option<Process>,
    /// That process and the others of the target, by PID.
    pub processes: FxHashMap<u32, Process>,
    /// The kills that its recorders found in the kernel's log.
    pub logged_kills: Vec<LoggedKill>,
    modules: Vec<Module>,
    pub entries: Vec<Entry>,
}

/// The lives of one service on one host, each of which followed the one before.
pub(super) struct Service {
    pub lives: Vec<Life>,
}

#[derive(Default)]
pub(super) struct ServiceIndex {
    /// By host and name.
    lives: BTreeMap<(String, String), Vec<Life>>,
    numbers: FxHashMap<Identity, usize>,
    pub identities: Vec<Identity>,
    pub keys: Keys,
}

impl Entry {
    /// Whether it comes later in the same trace, and so counts from the same attach.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.run == earlier.run && self.window.start == earlier.window.start
    }
}

impl Life {
    pub fn start(&self) -> Timestamp {
        self.entries.first().map(|entry| entry.window.start).unwrap_or_default()
    }

    pub fn end(&self) -> Timestamp {
        self.entries.iter().map(|entry| entry.window.end()).max().unwrap_or_default()
    }
}

impl Service {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.lives.iter().flat_map(|life| &life.entries)
    }

    pub fn restarts(&self) -> Vec<Restart> {
        let restart = |[before, after]: &[Life; 2]| Restart {
            at: after.process.as_ref().map_or(after.start(), |process| process.started),
            pid: after.process.as_ref().map(|process| process.pid),
            rebuilt: matching::is_rebuilt(&before.modules, &after.modules),
        };
        self.lives.array_windows().map(restart).collect()
    }
}

impl ServiceIndex {
    pub fn add(&mut self, location: SnapshotLocation, digest: Digest) {
        let mut kinds = ViewKind::ALL.into_iter();
        let views = digest.views().map(|view| {
            let (kind, view) = kinds.next().zip(view)?;
            let rows = view.sites.iter().map(|site| {
                let number = *self.numbers.entry(site.identity()).or_insert_with(|| {
                    self.identities.push(site.identity());
                    self.identities.len() - 1
                });
                site.row(number, view.exact, digest.window.seconds)
            });
            Some(EntryView {
                bytes: view.bytes,
                balanced: kind == ViewKind::Heap && view.exact,
                whole: view.sites_omitted == 0,
                rows: Rows::pack(rows),
            })
        });
        let Digest { run_id, host, boot_id, window, target, modules, memory, census, .. } = digest;
        let count = census.map(|census| self.keys.pack(census));
        let process = target.eldest().cloned();
        let is_death = |it: &&Process| {
            it.exit.is_some_and(|exit| exit.out_of_memory || Some(*it) == process.as_ref())
        };
        let exited = target.processes.iter().filter(is_death).cloned().collect();
        let run = xxh3_64(run_id.as_bytes());
        let entry = Entry { location, run, window, memory, count, views, exited };
        let lives = self.lives.entry((host, target.name)).or_default();
        let is_its_life = |life: &Life| {
            life.entries.last().is_some_and(|last| entry.continues(last))
                || (life.boot_id == boot_id
                    && life.process.as_ref().zip(process.as_ref()).is_none_or(|(a, b)| a.is(b)))
        };
        let place = lives.iter().rposition(is_its_life).unwrap_or_else(|| {
            let (processes, logged_kills, entries) = Default::default();
            lives.push(Life { boot_id, process, processes, logged_kills, modules, entries });
            lives.len() - 1
        });
        let life = &mut lives[place];
        life.entries.push(entry);
        let running = target.processes.into_iter().filter(|process| process.exit.is_none());
        let room = MAX_PROCESSES.saturating_sub(life.processes.len());
        life.processes.extend(running.take(room).map(|process| (process.pid, process)));
        for kill in digest.earlier_oom_kills {
            if life.logged_kills.iter().all(|known| known.pid != kill.pid) {
                life.logged_kills.push(kill);
            }
        }
    }

    /// Takes out the services. Processes of one name that ran at the same time are two services.
    pub fn services(&mut self) -> Vec<Service> {
        let mut all = Vec::new();
        for mut lives in std::mem::take(&mut self.lives).into_values() {
            for life in &mut lives {
                life.entries.sort_by_key(|e| (e.window.start, e.run, e.window.end(), e.location));
                life.entries.dedup_by(|a, b| a.continues(b) && a.window == b.window);
            }
            lives.sort_by_key(Life::start);
            // With each goes the time from which another process could be its successor.
            let mut services: Vec<(Timestamp, Service)> = Vec::new();
            for life in lives {
                let (start, end) = (life.start(), life.end());
                // Start times are known to the second or so.
                let born = life.process.as_ref().map_or(start, |process| process.started);
                let born = born.checked_add(jiff::SignedDuration::from_secs(2)).unwrap_or(born);
                let succeeds = |(last, before): &&mut (Timestamp, Service)| {
                    let last_start = before.entries().next_back().map(|entry| entry.window.start);
                    *last <= start && last_start <= Some(born)
                };
                match services.iter_mut().filter(succeeds).max_by_key(|(last, _)| *last) {
                    Some((last, service)) => {
                        *last = end;
                        service.lives.push(life);
                    }
                    None => services.push((end, Service { lives: vec![life] })),
                }
            }
            all.extend(services.into_iter().map(|(_, service)| service));
        }
        all
    }
}
