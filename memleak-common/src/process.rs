//! Traced processes and the code that they have mapped.

use crate::stack::ModuleId;

plain! {
    /// One address space: fork and exec each start a new one. 0 is the kernel's.
    #[derive(PartialOrd, Ord)]
    pub struct AddressSpaceId(pub u32);

    /// The value of `PROCESSES`, by PID as memleak's namespace numbers it. Once it exists only the
    /// probes write it.
    pub struct Process {
        pub space_id: AddressSpaceId,
        /// Rises when the dynamic loader changes the set of libraries.
        pub loads: u32,
        /// When a probe last asked for the mappings to be read again, in monotonic nanoseconds.
        pub asked_at: u64,
    }

    /// The value of `ADDRESS_SPACES`, by address space. After a fork has copied it only the program writes it.
    pub struct AddressSpace {
        /// Names this generation's entries in `MAPPINGS`. A new list gets a new number.
        pub layout: u32,
        pub mappings: u32,
        /// After those the list has this many more, in no order: libraries that have been unloaded.
        /// One counts only while its mark is in place, which shows that it is back.
        pub unloaded: u32,
        /// [`Process::loads`] when the list was read; if that has moved on, it may be stale.
        pub loads: u32,
        /// The thread that the heap probes were attached by; 0 until all of them are in place.
        pub anchor: u32,
        /// Its entry in `INTERPRETERS`, or 0.
        pub interpreter: u32,
    }

    /// The key of `MAPPINGS` (by layout) and of `ROWS` (by module).
    pub struct ListKey {
        pub list: u32,
        pub index: u32,
    }

    /// Executable memory. A layout's mappings are sorted by address.
    pub struct Mapping {
        pub start: u64,
        pub end: u64,
        /// An address less this is the module's own virtual address.
        pub bias: u64,
        /// Where eight bytes that identify the file are mapped (0 if nowhere), and their value.
        pub mark_address: u64,
        pub mark: u64,
        /// The length of the module's unwind table.
        pub rows: u32,
        pub module: ModuleId,
        pub _pad: u16,
    }
}

impl AddressSpaceId {
    pub const KERNEL: Self = Self(0);
}
