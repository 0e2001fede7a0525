//! Watches how near the target is to its memory limit, and whether the kernel kills it for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use memleak_process::procfs::limit::limit;
use memleak_process::procfs::oom::KillCounter;
use memleak_process::procfs::usage::{field, read_lossy, through_live_thread};
use memleak_report::model::{Limit, SIGKILL, Snapshot};

/// The share of the limit that is worth a snapshot, and the share below which it is so again.
const NEAR: f64 = 0.9;
const CLEAR: f64 = 0.8;
const PAUSE: Duration = Duration::from_secs(1);
/// For a target that would get to [`NEAR`] within a few of those.
const SHORT_PAUSE: Duration = Duration::from_millis(100);
/// A large process takes seconds to give its memory back, and only then has it exited.
const TIME_TO_DIE: SignedDuration = SignedDuration::from_secs(30);
/// Exits and kills that no snapshot has asked about are kept up to this number.
const MAX_REMEMBERED: usize = 4096;

pub struct PressureWatch {
    /// One for each cgroup that the target had processes in at the attach.
    counters: Vec<KillCounter>,
    /// When each kill was noticed that no exit has been matched with.
    kills: Vec<Timestamp>,
    running: Vec<u32>,
    /// When each exit was noticed, and whether a kill explains it.
    exits: BTreeMap<u32, (Timestamp, bool)>,
    limit: Option<Limit>,
    is_clear: bool,
    has_passed: bool,
    next_look: Instant,
}

impl PressureWatch {
    pub fn start(running: Vec<u32>) -> Self {
        let cgroup = |pid| std::fs::read(format!("/proc/{pid}/cgroup")).ok();
        let cgroups: BTreeMap<_, _> = running.iter().map(|&pid| (cgroup(pid), pid)).collect();
        let limit = running.first().and_then(|&pid| limit(pid));
        Self {
            counters: cgroups.into_values().map(KillCounter::of).collect(),
            kills: Vec::new(),
            running,
            exits: BTreeMap::new(),
            limit,
            is_clear: limit.is_none_or(|limit| limit.used_share() < NEAR),
            has_passed: false,
            next_look: Instant::now() + SHORT_PAUSE,
        }
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    /// `running` are the processes that have not exited.
    pub fn look(&mut self, mut running: Vec<u32>) {
        let now = Timestamp::now();
        let kills: u64 = self.counters.iter_mut().map(KillCounter::take).sum();
        self.kills.extend((0..kills).map(|_| now));
        self.kills.truncate(MAX_REMEMBERED);
        let before = self.limit.map_or(0.0, |limit| limit.used_share());
        self.limit = running.first().copied().and_then(limit_while_alive).or(self.limit);
        let used = self.limit.map_or(0.0, |limit| limit.used_share());
        if used < CLEAR {
            self.is_clear = true;
        } else if used >= NEAR && std::mem::take(&mut self.is_clear) {
            self.has_passed = true;
        }
        let is_closing_in = self.is_clear && used + 30.0 * (used - before) >= NEAR;
        self.next_look = Instant::now() + if is_closing_in { SHORT_PAUSE } else { PAUSE };

        running.sort_unstable();
        let gone = self.running.iter().filter(|pid| running.binary_search(pid).is_err());
        let room = MAX_REMEMBERED.saturating_sub(self.exits.len());
        self.exits.extend(gone.take(room).map(|&pid| (pid, (now, false))));
        self.running = running;
    }

    /// Whether the target has passed [`NEAR`] since the last call.
    pub fn take_passing(&mut self) -> bool {
        std::mem::take(&mut self.has_passed)
    }

    /// Says of each exit when it was, and whether the out-of-memory killer caused it. One kill
    /// explains one exit, the first that follows it.
    pub fn describe(&mut self, snapshot: &mut Snapshot) {
        let now = Timestamp::now();
        let processes = snapshot.target.processes.iter_mut();
        let mut exits: Vec<_> =
            processes.filter_map(|it| Some((it.pid, it.exit.as_mut()?))).collect();
        exits.sort_by_key(|(pid, _)| self.exits.get(pid).map_or(now, |&(at, _)| at));
        for (pid, exit) in exits {
            let (at, mut is_explained) = self.exits.get(&pid).copied().unwrap_or((now, false));
            let may_be_killed = exit.code.is_none() && exit.signal.is_none_or(|it| it == SIGKILL);
            let fits = |&kill: &Timestamp| kill <= at && at.duration_since(kill) < TIME_TO_DIE;
            if may_be_killed
                && !is_explained
                && let Some(kill) = self.kills.iter().position(fits)
            {
                self.kills.remove(kill);
                is_explained = true;
            }
            (exit.at, exit.out_of_memory) = (at.round(jiff::Unit::Millisecond).ok(), is_explained);
            self.exits.insert(pid, (at, is_explained));
        }
        let listed: BTreeSet<_> = snapshot.target.processes.iter().map(|it| it.pid).collect();
        self.exits.retain(|pid, _| listed.contains(pid));
        self.kills.retain(|&kill| now.duration_since(kill) < TIME_TO_DIE);

        // A process that has gone has no cgroup to read a limit from.
        if snapshot.target_exited()
            && let Some(memory) = &mut snapshot.memory
        {
            memory.limit = self.limit;
        }
    }
}

/// A process gives its memory back before it has exited, and its limit then looks far away. By that
/// time it shows no address space.
fn limit_while_alive(pid: u32) -> Option<Limit> {
    let limit = limit(pid)?;
    through_live_thread(pid, |task| field(&read_lossy(&task.join("status"))?, "VmSize:"))?;
    Some(limit)
}
