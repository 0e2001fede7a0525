//! The CPU time of the traced processes, as they come and go.

use std::collections::BTreeMap;
use std::sync::Mutex;

use memleak_process::procfs::process;

use crate::attach::Probes;

#[derive(Default)]
pub struct Clocks {
    /// By PID, the last reading: its own seconds, and those of the children that it has waited for.
    processes: BTreeMap<u32, [Option<f64>; 2]>,
    total: Times,
}

/// Since the first reading.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub cpu: f64,
    /// Only while they are asked for.
    pub children_cpu: f64,
    pub untraced_forks: f64,
    pub probes_are_inherited: bool,
}

impl Clocks {
    pub fn read(&mut self, probes: &Mutex<Probes>, with_children: bool) -> Times {
        // A burst must not wait for a new process to be probed; that one is picked up next time.
        if let Ok(probes) = probes.try_lock() {
            let last = |pid| (pid, self.processes.get(&pid).copied().unwrap_or_default());
            self.processes = probes.pids().map(last).collect();
            self.total.untraced_forks = probes.untraced_forks as f64;
            self.total.probes_are_inherited = probes.are_inherited();
        }
        for (&pid, last) in &mut self.processes {
            let now = [cpu_seconds(pid), with_children.then(|| children_seconds(pid)).flatten()];
            let rise =
                |it: usize| now[it].zip(last[it]).map_or(0.0, |(now, last)| (now - last).max(0.0));
            self.total.cpu += rise(0);
            self.total.children_cpu += rise(1);
            *last = now;
        }
        self.total
    }
}

fn children_seconds(pid: u32) -> Option<f64> {
    let stat = process::stat(pid)?;
    Some((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}

fn cpu_seconds(pid: u32) -> Option<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the locals that they are given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    read.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}
