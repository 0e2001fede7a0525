//! The memory that the program shares with the probes while they run.

use core::sync::atomic::AtomicU64;

use crate::class::ClassSet;

/// The one value of the `SHARED` array, which the program maps.
#[repr(C)]
pub struct Shared {
    /// A [`Control`] word.
    pub control: AtomicU64,
    /// The last [`AddressSpaceId`](crate::process::AddressSpaceId) handed out, by either side.
    pub last_space_id: AtomicU64,
    /// How deep memleak's own PID namespace lies, and the kernel's address of it.
    pub namespace_level: AtomicU64,
    pub namespace: AtomicU64,
    /// How many `mremap` calls traced processes have made.
    pub moves: AtomicU64,
    /// A stack whose next allocation stops its process; [`STOP_AT_ANY`] for any, 0 for none. The
    /// probe that matches resets it to 0.
    pub stop_at: AtomicU64,
    /// By [`Syscall`](crate::event::Syscall), 1 once the hook on its kernel function has run.
    pub functions_heard: [AtomicU64; 4],
    /// The words of a [`ClassSet`]: the size classes to record while [`Control::aimed`].
    pub aim: [AtomicU64; ClassSet::WORDS],
}

pub const STOP_AT_ANY: u64 = u64::MAX;

/// Which allocations the heap probes record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    EveryCall,
    /// Each call with probability `1 / n`.
    Calls(u32),
    /// Each call with probability `min(1, size / n)`.
    Bytes(u32),
}

impl Sampling {
    /// The same kind of sampling, with a period of at least `period`. 0 changes nothing.
    pub fn at_least(self, period: u32) -> Self {
        match self {
            Self::EveryCall if period == 0 => self,
            Self::EveryCall => Self::Bytes(period),
            Self::Calls(n) => Self::Calls(n.max(period)),
            Self::Bytes(n) => Self::Bytes(n.max(period)),
        }
    }
}

/// Which calls the heap probes act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Off = 0,
    /// Blocks that have a record are still released, but nothing else is recorded or counted.
    Frees = 1,
    All = 2,
}

/// The word that every heap probe reads first. One store changes all of it, so that the probes on
/// `malloc` and on `free` start and stop at the same instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    pub watch: Watch,
    /// Rises after each gap in tracing. A call that began in an earlier epoch is never completed,
    /// and a block from one may have been freed unseen. Only the low 28 bits are kept.
    pub epoch: u32,
    pub sampling: Sampling,
    /// Only the size classes in [`Shared::aim`] are recorded.
    pub aimed: bool,
}

impl Control {
    #[inline(always)]
    pub fn records_all(self) -> bool {
        self.sampling == Sampling::EveryCall && !self.aimed
    }

    #[inline(always)]
    pub fn to_word(self) -> u64 {
        let (by_bytes, n) = match self.sampling {
            Sampling::EveryCall => (false, 0),
            Sampling::Calls(n) => (false, n),
            Sampling::Bytes(n) => (true, n),
        };
        u64::from(n) << 32
            | u64::from(self.epoch << 4)
            | u64::from(self.aimed) << 3
            | u64::from(by_bytes) << 2
            | self.watch as u64
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        let sampling = match ((word >> 32) as u32, word & 4 != 0) {
            (0, _) => Sampling::EveryCall,
            (n, false) => Sampling::Calls(n),
            (n, true) => Sampling::Bytes(n),
        };
        let watch = match word & 3 {
            0 => Watch::Off,
            1 => Watch::Frees,
            _ => Watch::All,
        };
        Self { watch, epoch: word as u32 >> 4, sampling, aimed: word & 8 != 0 }
    }
}

plain! {
    /// How many calls a recorded one stands for, in units of [`Weight::ONE`].
    pub struct Weight(pub u32);
}

impl Weight {
    pub const ONE: Self = Self(256);

    /// The weight of a call of `size` bytes, should it be sampled.
    #[inline(always)]
    pub fn of(sampling: Sampling, size: u64) -> Self {
        let one = u64::from(Self::ONE.0);
        let weight = match sampling {
            Sampling::EveryCall => one,
            Sampling::Calls(n) => u64::from(n) * one,
            Sampling::Bytes(n) => u64::from(n) * one / size.max(1),
        };
        Self(weight.clamp(one, u64::from(u32::MAX)) as u32)
    }

    /// Draws a call with the inverse of its weight as the probability, given a uniform number.
    #[inline(always)]
    pub fn samples(self, random: u32) -> bool {
        u64::from(random) * u64::from(self.0) < u64::from(Self::ONE.0) << 32
    }

    /// The bytes that a recorded block of `size` stands for.
    #[inline(always)]
    pub fn scale(self, size: u64) -> u64 {
        size.wrapping_mul(u64::from(self.0)) / u64::from(Self::ONE.0)
    }

    /// What one recorded block adds to the variance of a count, `w * (w - 1)`, in units of `ONE`.
    #[inline(always)]
    pub fn variance(self) -> u64 {
        self.scale(u64::from(self.0.saturating_sub(Self::ONE.0)))
    }
}

/// A uniform number for [`Weight::samples`], by SplitMix64.
#[inline(always)]
pub fn next_random(state: &mut u64) -> u32 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_word_keeps_every_field(watch in 0..3usize, epoch in 0..1u32 << 28, aimed: bool, n in 1..=u32::MAX, kind in 0..3usize) {
            let sampling = [Sampling::EveryCall, Sampling::Calls(n), Sampling::Bytes(n)][kind];
            let control = Control { watch: [Watch::Off, Watch::Frees, Watch::All][watch], epoch, sampling, aimed };
            prop_assert_eq!(Control::from_word(control.to_word()), control);
        }

        #[test]
        fn no_place_in_a_cycle_of_calls_is_favoured(mut state: u64, cycle in 1..9usize, n in 2..20u32) {
            const TURNS: u32 = 4000;
            let (weight, mut sampled) = (Weight::of(Sampling::Calls(n), 1), [0.0; 8]);
            for call in 0..TURNS as usize * cycle {
                sampled[call % cycle] += f64::from(weight.samples(next_random(&mut state)));
            }
            let expected = f64::from(TURNS) / f64::from(n);
            for sampled in &sampled[..cycle] {
                prop_assert!((sampled - expected).abs() < 5.0 * expected.sqrt(), "{sampled} of {expected}");
            }
        }

        #[test]
        fn chance_times_weight_is_one(n in 1..1u32 << 20, size in 0..1u64 << 21) {
            let weight = Weight::of(Sampling::Bytes(n), size);
            let last_drawn = ((1u64 << 40).div_ceil(weight.0.into()) - 1) as u32;
            prop_assert!(weight.samples(last_drawn));
            prop_assert!(last_drawn == u32::MAX || !weight.samples(last_drawn + 1));
            prop_assert_eq!(weight == Weight::ONE, size.max(1) * 257 > u64::from(n) * 256);
        }
    }
}
