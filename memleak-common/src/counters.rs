//! What the probes count besides memory: their own hits, and each way of losing data.

use crate::stack::View;

plain! {
    /// The one value of the per-CPU `COUNTERS` array. Every field only rises.
    pub struct Counters {
        /// Hits on the start of an allocating function, nested calls included.
        pub allocate_hits: u64,
        pub free_hits: u64,
        /// Hits on a return probe or an exit site.
        pub return_hits: u64,
        /// Those of the above that the kernel had to single-step.
        pub stepped_hits: u64,
        /// Those that sampling passed over on the fast path, which costs little more than the trap.
        pub fast_path_hits: u64,
        /// Stacks walked, in any view.
        pub walks: u64,
        /// Some of the heap's walks are timed, with the recording that follows them.
        pub timed_walks: u64,
        pub walk_nanos: u64,
        /// Frees of blocks without a record whose size class was not known at the time.
        pub unclassed_frees: u64,
        /// Those of them whose class the next allocation at their address has told since.
        pub late_classed_frees: u64,
        /// Addresses handed out again while they still had a record from the same epoch.
        pub missed_frees: u64,
        /// Stacks cut short at code that the program had not yet described.
        pub unmapped_walks: u64,
        /// Calls skipped because the thread's scratch space could not be made.
        pub lost_threads: u64,
        /// Children left untraced because the process table was full.
        pub lost_processes: u64,
        /// Records that did not fit their ring buffer.
        pub lost_life_events: u64,
        pub lost_mapping_calls: u64,
        pub lost_streamed_calls: u64,
        /// Hits by the slot in the probe's cookie, counted even while the probes are switched off.
        pub slot_hits: [u64; 256],
        /// By [`View`].
        pub dropped: [Dropped; View::COUNT],
        /// Heap requests by size: bucket `i` counts `2^i .. 2^(i + 1)`, and the first also 0.
        pub request_sizes: [u64; 64],
    }

    pub struct Dropped {
        /// Blocks left out because their table was full.
        pub blocks: u64,
        /// Blocks recorded without their stack: its table was full, or its hash collided.
        pub stacks: u64,
    }

    /// The value of the per-CPU `CLASSES` array, by size class: calls that have no block record.
    #[derive(Default)]
    pub struct ClassCounters {
        /// Frees of blocks without a record from this epoch. When every call is recorded, these predate the attach.
        pub unknown_frees: u64,
        /// Allocations that were seen but not recorded: not sampled, filtered by size, or dropped.
        /// Their frees will be among the unknown ones.
        pub unrecorded: u64,
    }
}
