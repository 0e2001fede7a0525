//! The CPU time of the traced processes, as they come and go.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::attach::Probes;

#[derive(Default)]
pub struct Clocks {
    /// By PID, the last reading.
    processes: BTreeMap<u32, Option<f64>>,
    total: f64,
}

impl Clocks {
    /// The seconds that they have used since the first call.
    pub fn read(&mut self, probes: &Mutex<Probes>) -> f64 {
        // A burst must not wait for a new process to be probed; that one is picked up next time.
        if let Ok(probes) = probes.try_lock() {
            let last = |pid| (pid, self.processes.get(&pid).copied().flatten());
            self.processes = probes.pids().map(last).collect();
        }
        for (&pid, last) in &mut self.processes {
            let now = cpu_seconds(pid);
            if let (Some(now), Some(last)) = (now, *last) {
                self.total += (now - last).max(0.0);
            }
            *last = now;
        }
        self.total
    }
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
