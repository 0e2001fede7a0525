//! Slots: the numbers by which a function's probes are counted, and switched on and off together.

use std::ops::RangeInclusive;

use memleak_common::cookie::Role;
use memleak_process::elf::Probe;
use rustc_hash::FxHashMap;

/// The loader's probe, which is never closed.
pub const LOADER: u8 = 0;
/// Functions that free have these slots; all other functions have the rest.
pub const FREEING: RangeInclusive<u8> = 1..=95;
const OTHER: RangeInclusive<u8> = 96..=255;

/// When there are more functions than slots, some share one.
#[derive(Default)]
pub struct Slots {
    freeing: usize,
    other: usize,
}

impl Slots {
    /// Numbers the probes of one file.
    pub fn assign(&mut self, probes: &mut [Probe]) {
        let mut known = FxHashMap::default();
        for Probe { cookie, function, .. } in probes {
            let (range, taken) = match cookie.role {
                Role::Loader => {
                    cookie.slot = LOADER;
                    continue;
                }
                Role::Free | Role::FreeObject => (FREEING, &mut self.freeing),
                _ => (OTHER, &mut self.other),
            };
            cookie.slot = *known.entry((&*function, *range.start())).or_insert_with(|| {
                *taken += 1;
                range.start() + ((*taken - 1) % range.len()) as u8
            });
        }
    }
}
