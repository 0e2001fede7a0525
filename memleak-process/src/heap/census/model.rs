//! What a count finds.

use std::fmt;
use std::ops::RangeInclusive;

pub use memleak_report::model::CensusDiagnostic as Diagnostic;
pub use memleak_report::model::MAPPINGS;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    /// The largest first. There are at most a few thousand.
    pub groups: Vec<Group>,
    pub heaps: Vec<Heap>,
    /// The process's resident anonymous and shared memory, as the kernel has it. It is the sum of
    /// the heaps' `resident_bytes` and those of the groups in [`MAPPINGS`].
    pub resident_bytes: u64,
    /// Memory in swap or missing from a core file, and the heaps' own `unread_bytes`.
    pub unread_bytes: u64,
    /// How much was copied from the process, for the holders too.
    pub bytes_read: u64,
    pub diagnostics: Vec<Diagnostic>,
}

/// One allocator's memory, or one interpreter's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Heap {
    pub name: &'static str,
    pub count: u64,
    /// The usable bytes of its blocks, resident or not.
    pub bytes: u64,
    /// Resident memory that it could hand out.
    pub free_bytes: u64,
    /// Resident memory that made no sense.
    pub unread_bytes: u64,
    /// All of its resident memory: blocks, free and unread memory, and its own records.
    pub resident_bytes: u64,
    /// A sentence on how to make it return its free memory.
    pub cure: &'static str,
}

/// Blocks of one heap, size and type; or mappings of one sort.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The same across processes and rebuilds: `glibc/216/gateway::Session`.
    pub key: String,
    pub heap: &'static str,
    pub kind: Kind,
    /// Text from the target, so it may hold any character.
    pub type_name: Option<String>,
    /// The usable bytes of the smallest block and of the largest.
    pub sizes: RangeInclusive<u64>,
    pub count: u64,
    /// Usable bytes of blocks, resident bytes of mappings, and allocated bytes of shared memory
    /// that is open but not mapped.
    pub bytes: u64,
    pub resident_bytes: u64,
    /// The addresses of a few blocks, spread over the group.
    pub samples: Vec<u64>,
    /// The first word of the objects of a C++ class.
    pub vtable: Option<u64>,
}

/// How a group's type was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A C++ object, by its vtable.
    Class,
    /// An interpreter's object, by its class or type.
    Object,
    /// It starts with a pointer to a function or a global.
    StaticPointer,
    Text,
    /// Of `std::map`, `std::set` or their `multi` forms.
    MapNode,
    /// Of a doubly linked list, such as `std::list`.
    ListNode,
    /// The body of a vector of pointers, or the like.
    PointerArray,
    Untyped,
    /// The groups that were too small to be listed.
    Rest,
    Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Cancelled,
    Exited,
}

impl Group {
    /// The usable bytes of one block, unless they differ.
    pub fn size(&self) -> Option<u64> {
        let is_one = self.sizes.start() == self.sizes.end() && self.kind != Kind::Mapping;
        is_one.then_some(*self.sizes.start())
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        let (a, b) = (&self.sizes, &other.sizes);
        self.sizes = *a.start().min(b.start())..=*a.end().max(b.end());
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.resident_bytes = self.resident_bytes.saturating_add(other.resident_bytes);
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cancelled => "the count was cancelled",
            Self::Exited => "it exited or called exec meanwhile",
        })
    }
}

impl std::error::Error for Error {}
