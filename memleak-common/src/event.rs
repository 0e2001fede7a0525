//! The records that go up through ring buffers.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::process::AddressSpaceId;
use crate::stack::StackId;

/// Declares ring buffer records, which unlike map values may hold enums.
macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
        $item
    )*};
}

records! {
    #[repr(u32)]
    pub enum Change {
        /// `pid` is a new child, and `detail` its parent's generation. The child's `space_id` is
        /// 0 if it is not traced.
        Forked,
        /// `pid` runs a new image, as `space_id`.
        Execed,
        /// The last thread is gone; `detail` is the wait status.
        Exited,
        /// The thread that the probes were attached by is gone, and others go on.
        AnchorExited,
        /// The loader has mapped or unmapped a library.
        Remapped,
        /// A stack led out of the known code: into new code, or astray.
        UnknownCode,
    }

    /// A step in the life of a traced process.
    #[repr(C)]
    pub struct LifeEvent {
        pub change: Change,
        pub pid: u32,
        pub space_id: AddressSpaceId,
        pub detail: u32,
        /// Monotonic nanoseconds.
        pub time: u64,
    }

    #[repr(u32)]
    pub enum Syscall {
        Mmap,
        Munmap,
        Mremap,
        Brk,
    }

    /// A system call that changed the address space.
    #[repr(C)]
    pub struct MappingCall {
        pub syscall: Syscall,
        pub space_id: AddressSpaceId,
        pub arguments: [u64; 4],
        pub result: u64,
        /// Monotonic nanoseconds. Threads report in the order in which they return, so a release
        /// applies only to mappings that were reported before it was entered.
        pub entered: u64,
        pub returned: u64,
        /// Not taken for `munmap`.
        pub stack: StackId,
    }

    #[repr(u32)]
    pub enum CallKind {
        Allocated,
        /// Allocated, and the process was sent SIGSTOP for it.
        Stopped,
        Freed,
    }

    /// A recorded heap call, sent only when calls are streamed.
    #[repr(C)]
    pub struct Call {
        pub kind: CallKind,
        pub space_id: AddressSpaceId,
        pub pid: u32,
        pub tid: u32,
        pub thread_name: [u8; 16],
        pub address: u64,
        pub size: u64,
        /// Where the block was allocated.
        pub stack: StackId,
    }
}
