//! Keeps estimates of the heap within what the kernel says that the target has.

use super::{Estimate, Level, SiteKey};
use crate::model::Usage;

/// A block of up to this size is resident, since the allocator writes beside it.
pub const PAGE: f64 = 4096.0;

/// Scales the sites down together, where their sum is more than there is room for. Small blocks
/// must fit into the target's anonymous memory, and all blocks into its address space.
pub fn fit_into(levels: &mut [(SiteKey, Level)], usage: Usage) {
    let is_small = |level: &Level| level.bytes.value <= PAGE * level.count;
    let room = usage.anonymous_bytes.saturating_add(usage.swap_bytes);
    shrink(levels.iter_mut().map(|(_, level)| level).filter(|it| is_small(it)).collect(), room);
    shrink(levels.iter_mut().map(|(_, level)| level).collect(), usage.virtual_bytes);
}

/// The same for all blocks and the `bytes` that a census has counted.
pub fn fit_into_census(levels: &mut [(SiteKey, Level)], bytes: u64) {
    shrink(levels.iter_mut().map(|(_, level)| level).collect(), bytes);
}

fn shrink(levels: Vec<&mut Level>, room: u64) {
    let total: f64 = levels.iter().map(|level| level.bytes.value).sum();
    let factor = (room as f64 / total).min(1.0);
    let scaled = |Estimate { value, low, high }| {
        let value = value * factor;
        Estimate { value, low: f64::min(low, value), high: high.min(room as f64).max(value) }
    };
    for level in levels {
        (level.bytes, level.net_bytes) = (scaled(level.bytes), scaled(level.net_bytes));
        level.count *= factor;
    }
}

#[cfg(test)]
mod tests {
    use memleak_common::stack::StackId;

    use super::*;

    #[test]
    fn small_blocks_share_resident_memory_and_large_ones_need_not_be_resident() {
        let level = |(stack, value, count): (u64, f64, f64)| {
            let bytes = Estimate { value, low: 0.9 * value, high: 2.0 * value };
            let level = Level { bytes, net_bytes: bytes, count, ..Level::default() };
            (SiteKey { stack: StackId(stack), backing: None }, level)
        };
        let mut levels = [(0, 3e6, 3e4), (1, 1e6, 1e4), (2, 8e6, 2.0)].map(level);
        let usage =
            Usage { anonymous_bytes: 2_000_000, virtual_bytes: 1 << 30, ..Usage::default() };
        fit_into(&mut levels, usage);
        let bytes = levels.map(|(_, Level { bytes, .. })| [bytes.low, bytes.value, bytes.high]);
        assert_eq!(bytes, [[1.5e6, 1.5e6, 2e6], [5e5, 5e5, 2e6], [7.2e6, 8e6, 16e6]]);
    }
}
