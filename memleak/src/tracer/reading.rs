//! Takes a [`Reading`] of the maps.

use std::io;

use memleak_report::analysis::Reading;

use super::kernel::Kernel;

impl Kernel {
    pub fn reading(&self, seconds: f64, anonymous_bytes: Option<u64>) -> io::Result<Reading> {
        let mut tallies = Vec::new();
        self.tallies.for_each(|key, tally| {
            if tally.allocated.records > 0 {
                tallies.push((*key, *tally));
            }
        })?;
        Ok(Reading {
            seconds,
            tallies,
            classes: self.classes.read()?,
            counters: self.counters()?,
            anonymous_bytes,
        })
    }
}
