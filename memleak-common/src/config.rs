//! Settings that are fixed before the programs load, so that the verifier drops unused code.

plain! {
    /// The `CONFIG` global. Flags are 0 or 1.
    pub struct Config {
        pub min_size: u64,
        pub max_size: u64,
        pub page_size: u32,
        pub max_frames: u32,
        /// Children of a traced process are traced too.
        pub follow: u8,
        /// Each recorded heap call is also sent up as a [`Call`](crate::event::Call).
        pub stream_calls: u8,
        /// A region view is on, so stacks are also walked while an allocator call is pending.
        pub regions: u8,
        /// Diagnostics go to aya-log.
        pub verbose: u8,
        /// The heap probes return at once: the floor that the benchmark compares against.
        pub empty_probes: u8,
        /// A target may run an interpreter, whose frames are then walked.
        pub interpreters: u8,
        pub _pad: [u8; 2],
        pub offsets: KernelOffsets,
    }

    /// Where the running kernel keeps the fields that the probes read, from its BTF.
    pub struct KernelOffsets {
        pub task_group_leader: u32,
        pub task_thread_pid: u32,
        pub task_signal: u32,
        pub task_exit_code: u32,
        pub task_pagefault_disabled: u32,
        /// The user's thread pointer.
        pub task_thread_pointer: u32,
        pub signal_live: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub upid_size: u32,
        pub upid_namespace: u32,
        pub cache_object_size: u32,
    }
}
