//! Carries page faults and mapping calls from the kernel to the region views' books.

use std::sync::Arc;

use memleak_common::event::MappingCall;
use memleak_common::process::Generation;

use super::kernel::Kernel;
use super::regions::Regions;
use super::ring::Ring;

/// More than the ring buffer holds, so that one pass empties it.
const MOST_CALLS: usize = 1 << 15;

pub struct RegionFeed {
    pub kernel: Arc<Kernel>,
    pub calls: Ring<MappingCall>,
    pub regions: Regions,
    pub faults: bool,
    pub active: bool,
}

impl RegionFeed {
    pub fn take_calls(&mut self) {
        self.calls.take(MOST_CALLS).iter().for_each(|call| self.regions.apply(call));
    }

    /// Brings the books up to now.
    pub fn refresh(&mut self, thorough: bool) {
        if self.active {
            let cut = super::monotonic_now();
            if self.faults
                && let Err(error) =
                    self.kernel.pages.drain(|key, page| self.regions.fault(key, page))
            {
                log::debug!("cannot read the page faults: {error}");
            }
            self.take_calls();
            self.regions.refresh(cut, thorough);
        }
    }

    pub fn exited(&mut self, generation: Generation) {
        self.refresh(false);
        self.regions.exited(generation);
    }
}
