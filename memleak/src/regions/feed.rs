//! Carries page faults and mapping calls from the kernel to the region views' holdings.

use std::sync::Arc;
use std::time::Duration;

use memleak_common::event::MappingCall;
use memleak_common::process::AddressSpaceId;
use memleak_process::clock::monotonic_now;

use super::Regions;
use crate::bpf::{BpfMaps, Ring};

/// More than the ring buffer holds, so that one pass empties it.
const MAX_CALLS: usize = 1 << 15;
/// Draining `PAGES` visits all its buckets, however few faults there were.
const MIN_BETWEEN_DRAINS: Duration = Duration::from_millis(50);

pub struct RegionFeed {
    pub maps: Arc<BpfMaps>,
    pub calls: Ring<MappingCall>,
    pub regions: Regions,
    pub faults: bool,
    pub active: bool,
}

impl RegionFeed {
    /// Answers the kernel side, which wakes the program when calls or faults pile up.
    pub fn take_calls(&mut self) {
        if self.faults && self.regions.since_refresh() >= MIN_BETWEEN_DRAINS {
            self.refresh(false);
        } else {
            self.apply_calls();
        }
    }

    fn apply_calls(&mut self) {
        self.calls.take(MAX_CALLS).iter().for_each(|call| self.regions.apply(call));
    }

    /// Brings the holdings up to now.
    pub fn refresh(&mut self, thorough: bool) {
        if self.active {
            let cut = monotonic_now();
            if self.faults
                && let Err(error) = self.maps.pages.drain(|key, page| self.regions.fault(key, page))
            {
                log::debug!("cannot read the page faults: {error}");
            }
            self.apply_calls();
            self.regions.refresh(cut, thorough);
        }
    }

    /// After the hooks have gone, empties the holdings.
    pub fn stop(&mut self) {
        self.refresh(false);
        (self.regions, self.active, self.faults) = (Regions::new(&[]), false, false);
    }

    pub fn exited(&mut self, space_id: AddressSpaceId) {
        self.refresh(false);
        self.regions.exited(space_id);
    }
}
