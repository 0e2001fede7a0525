//! The kernel's accounting: a record per live block, and cumulative counters per site and size class.

use crate::class::SizeClass;
use crate::control::Weight;
use crate::process::AddressSpaceId;
use crate::stack::{StackId, View};

plain! {
    /// The key of `BLOCKS`, `KERNEL_BLOCKS` and `UNSIZED_FREES`.
    pub struct BlockKey {
        pub address: u64,
        pub space_id: AddressSpaceId,
        pub _pad: u32,
    }

    pub struct Block {
        /// As requested, not scaled by `weight`.
        pub size: u64,
        /// Monotonic nanoseconds. A reallocated block keeps its age.
        pub born: u64,
        pub stack: StackId,
        /// The size of the block without a record that this one was reallocated from, or 0.
        pub inherited: u64,
        pub weight: Weight,
        pub epoch: u32,
        pub class: SizeClass,
        pub _pad: [u16; 3],
    }

    /// The key of `PAGES`: a page, and who touched it.
    pub struct PageKey {
        pub address: u64,
        pub stack: StackId,
        pub space_id: AddressSpaceId,
        /// [`Shared::moves`](crate::control::Shared::moves) at the time, so that a fault at a
        /// reused address is not merged with one on a page that has moved away.
        pub moves: u32,
    }

    pub struct Page {
        /// The latest fault, in monotonic nanoseconds.
        pub born: u64,
        pub faults: u64,
    }

    /// The key of `SITE_COUNTERS`.
    pub struct SiteCountersKey {
        pub stack: StackId,
        pub class: SizeClass,
        pub _pad: [u16; 3],
    }

    /// Some recorded blocks.
    #[derive(Default)]
    pub struct Amount {
        /// Scaled by their weights.
        pub bytes: u64,
        /// The sum of their weights, in units of [`Weight::ONE`].
        pub weight: u64,
        /// How many records there were.
        pub records: u64,
    }

    /// One site's blocks of one size class. What is outstanding is `allocated - freed - gone`.
    /// A reading is not atomic, so while probes run that may be off by the calls in flight.
    #[derive(Default)]
    pub struct SiteCounters {
        pub allocated: Amount,
        /// Freed in the epoch of their birth. When the table is thinned, the records that go are
        /// added here, and the weight that the others gain is taken off.
        pub freed: Amount,
        /// Found to be dead later: freed in another epoch, or their address was handed out again.
        pub gone: Amount,
        /// Outstanding blocks that were reallocated from one without a record; `bytes` is the part
        /// of them that was inherited. This one also falls.
        pub inherited: Amount,
        /// The sum of [`Weight::variance`] over the outstanding blocks.
        pub variance: u64,
    }
}

impl BlockKey {
    #[inline(always)]
    pub fn new(space_id: AddressSpaceId, address: u64) -> Self {
        Self { address, space_id, _pad: 0 }
    }
}

impl SiteCountersKey {
    #[inline(always)]
    pub fn new(stack: StackId, class: SizeClass) -> Self {
        Self { stack, class, _pad: [0; 3] }
    }

    pub fn view(&self) -> Option<View> {
        self.stack.view()
    }
}

impl SiteCounters {
    /// The blocks that have a record now.
    pub fn outstanding(&self) -> Amount {
        let left = |part: fn(&Amount) -> u64| {
            let left = part(&self.allocated)
                .wrapping_sub(part(&self.freed))
                .wrapping_sub(part(&self.gone));
            left.cast_signed().max(0).cast_unsigned()
        };
        Amount {
            bytes: left(|a| a.bytes),
            weight: left(|a| a.weight),
            records: left(|a| a.records),
        }
    }
}

impl Amount {
    /// How many blocks the records stand for.
    pub fn count(&self) -> f64 {
        self.weight as f64 / f64::from(Weight::ONE.0)
    }
}
