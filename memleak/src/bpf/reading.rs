//! Takes a [`Reading`] of the maps.

use std::io;

use memleak_report::analysis::Reading;

use super::maps::BpfMaps;

impl BpfMaps {
    pub fn reading(&self, seconds: f64) -> io::Result<Reading> {
        let mut site_counters = Vec::new();
        self.site_counters.for_each(|key, counts| {
            if counts.allocated.records > 0 {
                site_counters.push((*key, *counts));
            }
        })?;
        Ok(Reading {
            seconds,
            site_counters,
            classes: self.classes.read()?,
            counters: self.counters()?,
        })
    }
}
