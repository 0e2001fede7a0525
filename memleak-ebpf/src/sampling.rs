//! Choosing the requests to record.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use memleak_common::class::{ClassSet, SizeClass, log2};
use memleak_common::control::{Control, Sampling, Shared, Weight, next_random};

use crate::counters::count;
use crate::maps::{config, local, shared};
use crate::memory::{load, opaque};

/// The state of [`next_random`]. A probe that preempts another may get the same number, which is
/// no less uniform for that.
#[map]
static RANDOM: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// A uniform number to [`sample`] with. The kernel's own generator only gives the seed, which spares
/// each request a helper.
#[inline(always)]
pub fn random(sampling: Sampling) -> u32 {
    let Some(state) = local(&RANDOM, 0).filter(|_| sampling != Sampling::EveryCall) else {
        return 0;
    };
    if *state == 0 {
        // SAFETY: the helper takes no arguments.
        *state =
            unsafe { u64::from(bpf_get_prandom_u32()) << 32 | u64::from(bpf_get_prandom_u32()) };
    }
    next_random(state)
}

#[inline(always)]
pub fn is_aimed_at(control: Control, class: SizeClass) -> bool {
    let (word, bit) = ClassSet::place(class);
    let bits = |shared: &Shared| load(&shared.aim[opaque(word as u64) as usize % ClassSet::WORDS]);
    !control.aimed || shared().is_some_and(|shared| bits(shared) & bit != 0)
}

#[inline(always)]
pub fn count_request(size: u64) {
    count(|c| &mut c.request_sizes[opaque(log2(size).into()) as usize % 64]);
}

/// Counts a request, and gives the weight to record it with, or 0 to pass it over.
#[inline(always)]
pub fn sample(sampling: Sampling, size: u64, random: u32) -> Weight {
    count_request(size);
    let weight = Weight::of(sampling, size);
    let wanted = size >= config!(min_size) && size <= config!(max_size);
    if wanted && weight.samples(random) { weight } else { Weight(0) }
}
