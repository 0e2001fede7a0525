//! Watches every process on the host through `/proc` alone, for `memleak ps`.

mod meter;

use std::collections::hash_map::Entry;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use memleak_process::clock::thread_cpu;
use memleak_process::containers::Containers;
use memleak_process::procfs::cgroup::{self, Systemd};
use memleak_process::procfs::process;
use memleak_process::procfs::usage::{field, huge_page_bytes, read_lossy};
use memleak_report::analysis::ps::{Watch, Watched};
use memleak_report::model::{PsDiagnostic, Window};
use procfs::process::Stat;
use rustc_hash::FxHashMap;

use self::meter::Meter;

/// A watch takes the first number of looks if they fit the budget, and never fewer than the second.
const LOOKS: [u32; 2] = [60, 10];
/// The share of a core for the looks. Finding and naming the processes comes on top.
const BUDGET: f64 = 0.01;
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// The kernel's fixed inode number for the PID namespace that it starts with.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub struct Watcher {
    duration: Duration,
    began: Instant,
    watch: Watch,
    /// `None` for what has no memory of its own to watch, such as a kernel thread.
    running: FxHashMap<u32, Option<(Meter, Watched)>>,
    shared_at_start: Option<u64>,
    /// The processor time of a look, once one has been like the rest: the first finds everything.
    look_cost: Duration,
}

impl Watcher {
    /// Takes the first look.
    pub fn start(duration: Duration) -> Self {
        let watch = Watch {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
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
            shared_at_start: machines_shared_bytes(),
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
        let look = self.watch.seconds.len();
        self.watch.seconds.push(seconds);
        for pid in process::pids() {
            if let Entry::Vacant(entry) = self.running.entry(pid) {
                let stat = process::stat(pid).filter(process::runs_user_code);
                entry.insert(stat.map(|stat| (Meter::new(pid), first_sight(stat, look))));
            }
        }
        self.running.retain(|pid, entry| {
            let Some((meter, process)) = entry else {
                return Path::new(&format!("/proc/{pid}")).exists();
            };
            let Some(usage) = meter.read() else {
                process.has_exited = true;
                // Fewer looks than this show no growth, and a build starts thousands of processes.
                let is_telling = process.footprints.len() > 4;
                self.watch.processes.extend(is_telling.then(|| std::mem::take(process)));
                return false;
            };
            let first = if process.footprints.is_empty() { usage } else { process.usage[0] };
            process.usage = [first, usage];
            process.footprints.push(usage.footprint_bytes());
            true
        });
    }

    /// Names the processes that are still running.
    pub fn finish(self) -> Watch {
        let mut watch = self.watch;
        watch.window.seconds = watch.seconds.last().map_or(0.0, |last| (last * 1e3).round() / 1e3);
        let shared = self.shared_at_start.zip(machines_shared_bytes());
        watch.shared_gain =
            shared.map_or(0, |(start, end)| end.cast_signed() - start.cast_signed());

        let (systemd, mut containers) = (Systemd::find(), Containers::default());
        for (_, mut process) in self.running.into_values().flatten() {
            let pid = process.pid;
            match process::stat(pid).filter(|stat| stat.starttime == process.start_ticks) {
                Some(stat) => {
                    let cgroups = cgroup::paths(pid);
                    process.parent = stat.ppid.cast_unsigned();
                    process.program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
                    process.name = process::whole_name(stat);
                    process.unit = systemd.unit(&cgroups);
                    process.container =
                        containers.find(pid, cgroups).map(|it| it.container.clone());
                }
                None => process.has_exited = true,
            }
            watch.processes.push(process);
        }
        watch
    }
}

fn first_sight(stat: Stat, first_look: usize) -> Watched {
    let (pid, start_ticks) = (stat.pid.cast_unsigned(), stat.starttime);
    Watched { pid, name: stat.comm, start_ticks, first_look, ..Watched::default() }
}

fn machines_shared_bytes() -> Option<u64> {
    Some(field(&read_lossy(Path::new("/proc/meminfo"))?, "Shmem:")? * 1024)
}

fn blind_spots() -> Vec<PsDiagnostic> {
    let namespace = Path::new("/proc/self/ns/pid").metadata();
    let is_nested = namespace.is_ok_and(|namespace| namespace.ino() != HOST_PID_NAMESPACE);
    let nested = is_nested.then_some(PsDiagnostic::OwnPidNamespace);
    let hidden = process::stat(1).is_none().then_some(PsDiagnostic::OthersHidden);
    nested.into_iter().chain(hidden).collect()
}
