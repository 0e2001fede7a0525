//! What a probe hit costs on this machine, measured on functions of memleak's own.
//!
//! It varies tenfold with the processor, its mitigations and the hypervisor, so no table would do.

use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::procfs::process::own_pid;

use crate::bpf::{Links, features, removal};
use crate::machine::{emulated, returning, stepped};

/// The heap program's own work at a hit, a stack walk aside, as a share of the trap. Mostly it is
/// map lookups, which in a real target miss the cache.
const PROGRAM: f64 = 0.3;
/// The same at a hit that sampling skips on the fast path.
const FAST_PATH: f64 = 0.1;

/// In seconds.
#[derive(Clone, Copy, Debug)]
pub struct ProbeCosts {
    pub hit: f64,
    /// What is added if the kernel has to single-step the probed instruction.
    pub step: f64,
    /// A return probe's hit, with arming it.
    pub on_return: f64,
}

impl ProbeCosts {
    /// How much less a hit costs if it takes the fast path.
    pub fn fast_path_saving(self) -> f64 {
        self.hit * (PROGRAM - FAST_PATH) / (1.0 + PROGRAM)
    }
}

/// Keeps a probe on memleak itself, since costs move with the load on the host.
pub struct Calibration {
    pub costs: ProbeCosts,
    refreshed: Instant,
    links: Links,
}

impl Calibration {
    pub fn start() -> Result<Self> {
        let probe =
            |function, on_return| features::probe_own_function(own_pid(), function, on_return);
        let links = vec![probe(emulated, false)?, probe(stepped, false)?, probe(returning, true)?];
        let trap = seconds_per_call(emulated);
        let costs = ProbeCosts {
            hit: trap * (1.0 + PROGRAM),
            step: (seconds_per_call(stepped) - trap).max(0.0),
            on_return: (seconds_per_call(returning) - trap).max(0.0) + trap * PROGRAM,
        };
        Ok(Self { costs, refreshed: Instant::now(), links })
    }

    /// Moves the costs part of the way to what a trap costs now, unless that was done just now.
    pub fn refresh(&mut self) {
        if self.refreshed.elapsed() < Duration::from_millis(500) {
            return;
        }
        self.refreshed = Instant::now();
        let ProbeCosts { hit, step, on_return } = self.costs;
        let now = seconds_per_call(emulated) * (1.0 + PROGRAM);
        let factor = (now / hit).clamp(0.5, 2.0).powf(0.25);
        self.costs =
            ProbeCosts { hit: hit * factor, step: step * factor, on_return: on_return * factor };
    }
}

impl Drop for Calibration {
    /// Closing waits for RCU, and can share that wait with the target's links.
    fn drop(&mut self) {
        removal::close_later(std::mem::take(&mut self.links));
    }
}

/// The median of several batches, since any one may be interrupted.
fn seconds_per_call(function: extern "C" fn()) -> f64 {
    const CALLS: u32 = 16;
    let mut batches: [f64; 7] = std::array::from_fn(|_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| function());
        start.elapsed().as_secs_f64() / f64::from(CALLS)
    });
    *batches.select_nth_unstable_by(3, f64::total_cmp).1
}
