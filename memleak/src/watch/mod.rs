//! Watches every process on the host through `/proc` alone, for `memleak ps`.

mod meter;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use memleak_process::clock::thread_cpu;
use memleak_process::containers::Containers;
use memleak_process::procfs::cgroup::{self, Systemd};
use memleak_process::procfs::usage::{field, huge_page_bytes, read_lossy};
use memleak_process::procfs::{host, process};
use memleak_report::analysis::ps::{Watch, Watched};
use memleak_report::model::{PsDiagnostic, Window};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::meter::Meter;

/// A watch takes the first number of looks if they fit the budget, and never fewer than the second.
const LOOKS: [u32; 2] = [60, 10];
/// The share of a core for the looks. Finding and naming the processes comes on top.
const BUDGET: f64 = 0.007;
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// Less shared memory than this is not worth looking for.
const MIN_SHARED_RISE: i64 = 128 << 10;
/// The kernel's fixed inode number for the PID namespace that it starts with.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub struct Watcher {
    duration: Duration,
    began: Instant,
    watch: Watch,
    running: FxHashMap<u32, (Meter, Watched)>,
    /// Kernel threads, and processes that have exited and await their parents.
    without_memory: FxHashSet<u32>,
    max_files: usize,
    /// The machine's shared memory at the start and at the last look, and the sum of its rises.
    shared_bytes: [i64; 2],
    shared_rises: i64,
    /// The processor time of a look, once one has been like the rest: the first finds everything.
    look_cost: Duration,
}

impl Watcher {
    /// Takes the first look.
    pub fn start(duration: Duration) -> Self {
        let watch = Watch {
            host: host::name(),
            window: Window { start: Timestamp::now(), seconds: 0.0 },
            huge_page_bytes: huge_page_bytes(),
            diagnostics: blind_spots(),
            ..Watch::default()
        };
        let mut watcher = Self {
            duration,
            began: Instant::now(),
            watch,
            running: FxHashMap::default(),
            without_memory: FxHashSet::default(),
            max_files: claim_files(),
            shared_bytes: [machines_shared_bytes(); 2],
            shared_rises: 0,
            look_cost: Duration::ZERO,
        };
        watcher.look_at(0.0);
        watcher
    }

    pub fn end(&self) -> Instant {
        self.began + self.duration
    }

    /// When to look again; `None` once the time is up.
    pub fn next_look(&self) -> Option<Instant> {
        let last = Duration::from_secs_f64(*self.watch.seconds.last()?);
        let [shortest, longest] = LOOKS.map(|looks| self.duration / looks);
        let pause = self.look_cost.div_f64(BUDGET).clamp(shortest, longest).max(MIN_PAUSE);
        // Two looks in quick succession would seem to show a halt.
        let is_last = last + pause.mul_f64(1.5) > self.duration;
        (last < self.duration).then(|| if is_last { self.end() } else { self.began + last + pause })
    }

    pub fn look(&mut self) {
        let before = thread_cpu();
        self.look_at(self.began.elapsed().as_secs_f64());
        self.look_cost = thread_cpu() - before;
    }

    fn look_at(&mut self, seconds: f64) {
        let first_look = self.watch.seconds.len();
        self.watch.seconds.push(seconds);
        let pids: FxHashSet<_> = process::pids().collect();
        self.without_memory.retain(|pid| pids.contains(pid));
        for &pid in pids.difference(&self.without_memory) {
            let keeps_file = self.running.len() < self.max_files;
            let watched = || Watched { pid, first_look, ..Watched::default() };
            self.running.entry(pid).or_insert_with(|| (Meter::new(pid, keeps_file), watched()));
        }
        self.follow_shared_memory();
        self.running.retain(|&pid, (meter, process)| {
            let Some(usage) = meter.read() else {
                self.without_memory.insert(pid);
                process.has_exited = true;
                // One that never changed has no name, and nothing to tell.
                let is_named = !process.name.is_empty();
                self.watch.processes.extend(is_named.then(|| std::mem::take(process)));
                return false;
            };
            let first = if process.footprints.is_empty() { usage } else { process.usage[0] };
            if process.name.is_empty() && usage != first {
                process.name = process::stat(pid).map(process::whole_name).unwrap_or_default();
            }
            process.usage = [first, usage];
            process.footprints.push(usage.footprint_bytes());
            true
        });
    }

    /// Listing every process's descriptors is dear, so it waits until the machine's shared memory
    /// rises. A process that leaks memfds has some by then.
    fn follow_shared_memory(&mut self) {
        let (now, [start, last]) = (machines_shared_bytes(), self.shared_bytes);
        self.shared_bytes[1] = now;
        self.watch.shared_gain = now - start;
        let had_risen = self.shared_rises >= MIN_SHARED_RISE;
        self.shared_rises += (now - last).max(0);
        if self.shared_rises >= MIN_SHARED_RISE && !had_risen {
            for (meter, process) in self.running.values_mut() {
                let bytes = meter.find_memfds();
                process.footprints.iter_mut().for_each(|footprint| *footprint += bytes);
            }
        }
    }

    /// Names the processes that are still running.
    pub fn finish(self) -> Watch {
        let mut watch = self.watch;
        watch.window.seconds = watch.seconds.last().map_or(0.0, |last| (last * 1e3).round() / 1e3);
        let (systemd, mut containers) = (Systemd::find(), Containers::default());
        for (pid, (_, mut process)) in self.running {
            if let Some(stat) = process::stat(pid) {
                let cgroups = cgroup::paths(pid);
                (process.parent, process.start_ticks) = (stat.ppid.cast_unsigned(), stat.starttime);
                process.program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
                process.name = process::whole_name(stat);
                process.unit = systemd.unit(&cgroups);
                process.container = containers.find(pid, cgroups).map(|it| it.container.clone());
            } else {
                process.has_exited = true;
            }
            watch.processes.push(process);
        }
        watch
    }
}

/// Raises the limit on open files as far as it goes, and says how many to use.
fn claim_files() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 4 * 3)
}

fn machines_shared_bytes() -> i64 {
    let meminfo = read_lossy(Path::new("/proc/meminfo")).unwrap_or_default();
    field(&meminfo, "Shmem:").unwrap_or(0).cast_signed() * 1024
}

fn blind_spots() -> Vec<PsDiagnostic> {
    let namespace = Path::new("/proc/self/ns/pid").metadata();
    let is_nested = namespace.is_ok_and(|namespace| namespace.ino() != HOST_PID_NAMESPACE);
    let nested = is_nested.then_some(PsDiagnostic::OwnPidNamespace);
    let hidden = process::stat(1).is_none().then_some(PsDiagnostic::OthersHidden);
    nested.into_iter().chain(hidden).collect()
}
