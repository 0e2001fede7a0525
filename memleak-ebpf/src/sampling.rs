//! Choosing the requests to record.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use memleak_common::class::log2;
use memleak_common::control::{Sampling, Weight};

use crate::counters::count;
use crate::maps::config;
use crate::memory::opaque;

/// Counts a request, and gives the weight to record it with, or 0 to pass it over.
#[inline(always)]
pub fn draw(sampling: Sampling, size: u64) -> Weight {
    count(|c| &mut c.request_sizes[opaque(log2(size).into()) as usize % 64]);
    let weight = Weight::of(sampling, size);
    // SAFETY: the helper takes no arguments.
    let drawn = weight == Weight::ONE || weight.draws(unsafe { bpf_get_prandom_u32() });
    if drawn && size >= config!(min_size) && size <= config!(max_size) { weight } else { Weight(0) }
}
