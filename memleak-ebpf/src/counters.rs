//! Counting hits and losses.

use memleak_common::class::SizeClass;
use memleak_common::counters::{ClassCounters, Counters};

use crate::maps::{CLASSES, COUNTERS, local};
use crate::memory::add;

#[inline(always)]
pub fn count(which: impl FnOnce(&mut Counters) -> &mut u64) {
    if let Some(counters) = local(&COUNTERS, 0) {
        add(which(counters), 1);
    }
}

#[inline(always)]
pub fn count_class(class: SizeClass, which: impl FnOnce(&mut ClassCounters) -> &mut u64) {
    if let Some(counters) = local(&CLASSES, class.0.into()) {
        add(which(counters), 1);
    }
}
