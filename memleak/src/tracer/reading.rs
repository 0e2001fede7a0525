//! The kernel's counters at one instant.

use std::io;

use memleak_common::counters::{ClassCounters, Counters};
use memleak_common::ledger::{Tally, TallyKey};

use super::kernel::Kernel;

/// All of it is cumulative, except that the tallies of a reclaimed stack disappear.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Since the attach.
    pub seconds: f64,
    pub tallies: Vec<(TallyKey, Tally)>,
    /// By size class.
    pub classes: Vec<ClassCounters>,
    pub counters: Counters,
    /// The target's anonymous memory, resident or swapped.
    pub anonymous_bytes: Option<u64>,
}

impl Reading {
    pub fn take(kernel: &Kernel, seconds: f64, anonymous_bytes: Option<u64>) -> io::Result<Self> {
        let mut tallies = Vec::new();
        kernel.tallies.for_each(|key, tally| {
            if tally.allocated.records > 0 {
                tallies.push((*key, *tally));
            }
        })?;
        Ok(Self {
            seconds,
            tallies,
            classes: kernel.classes.read()?,
            counters: kernel.counters()?,
            anonymous_bytes,
        })
    }
}
