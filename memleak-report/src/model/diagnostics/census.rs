//! Why a count, or a search for holders, is less than whole.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::units;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CensusDiagnostic {
    /// No walker recognised a heap, so so many bytes are known only as anonymous mappings.
    UnknownAllocator {
        bytes: u64,
    },
    /// Most anonymous memory lies outside the heaps: a runtime or another allocator has it.
    MostlyOutsideHeaps {
        bytes: u64,
    },
    /// In swap, or cut off a core file.
    MissingPages {
        bytes: u64,
    },
    /// Over a hundredth of a heap made no sense.
    UnreadHeap {
        heap: &'static str,
        bytes: u64,
    },
    UnreadableFile {
        path: PathBuf,
    },
    /// An interpreter's objects cannot be named.
    Runtime(UnsupportedRuntime),
    CoreFile(String),
    NotCounted {
        pid: u32,
        why: String,
    },
    NotScanned {
        pid: u32,
        why: String,
    },
    NotPeeked {
        pid: u32,
        why: String,
    },
    NothingToScan,
    NotPaused(String),
    PauseExpired(Duration),
    WasRunning,
    UnknownFreeMemory,
    NotAllTraced,
    FreedBetweenBursts,
}

impl fmt::Display for CensusDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RAN: &str = "The target ran during the scan in spite of --pause";
        let size = |bytes: &u64| units::bytes(*bytes as f64);
        match self {
            Self::UnknownAllocator { bytes } => write!(
                f,
                "The census found no heap of an allocator that it knows (glibc, jemalloc, tcmalloc, \
                 mimalloc, musl), so it has {} only as anonymous mappings.",
                size(bytes)
            ),
            Self::MostlyOutsideHeaps { bytes } => write!(
                f,
                "Most anonymous memory ({}) lies outside the heaps that the census knows: a \
                 runtime, another allocator or the program itself has mapped it.",
                size(bytes)
            ),
            Self::MissingPages { bytes } => write!(
                f,
                "The census did not read {} that is in swap or missing from the core file. Blocks \
                 there may be missed, and what they point to may seem lost.",
                size(bytes)
            ),
            Self::UnreadHeap { heap, bytes } => write!(
                f,
                "{} of {heap}'s heap made no sense to the census: it changed too fast, or is corrupt.",
                size(bytes)
            ),
            Self::UnreadableFile { path } => {
                write!(f, "{} cannot be read, so its classes have no names.", path.display())
            }
            Self::Runtime(why) => why.fmt(f),
            Self::CoreFile(problem) => write!(f, "In this core file, {problem}."),
            Self::NotCounted { pid, why } => {
                write!(f, "There is no census of process {pid}: {why}. --census off stops trying.")
            }
            Self::NotScanned { pid, why } => write!(f, "Process {pid} was not scanned: {why}."),
            Self::NotPeeked { pid, why } => write!(f, "Process {pid} was not peeked into: {why}."),
            Self::NothingToScan => f.write_str("There was nothing to scan: the target has exited."),
            Self::NotPaused(why) => write!(f, "{RAN}: {why}."),
            Self::PauseExpired(limit) => {
                write!(f, "{RAN}: the scan outlasted the limit of {}.", units::seconds(limit.as_secs_f64()))
            }
            Self::WasRunning => f.write_str(
                "Two passes found no pointer to the unreferenced blocks, but the target was running: \
                 one that is kept in a register, or always on the move, is seen only with --pause.",
            ),
            Self::UnknownFreeMemory => f.write_str(
                "Some blocks belong to an allocator whose free memory cannot be told from memory in \
                 use, and stale pointers there count: \"referenced\" is an upper bound.",
            ),
            Self::NotAllTraced => f.write_str(
                "Not every block was traced, so each site's holders are those of a sample of its \
                 blocks; --exact has them all.",
            ),
            Self::FreedBetweenBursts => f.write_str(
                "A block that was freed between two bursts may have made room for another site's, \
                 which then seems to be its unreferenced one; --exact rules that out.",
            ),
        }
    }
}

/// Why an interpreter's objects have no names. Its memory is then counted like a native program's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnsupportedRuntime {
    Version {
        runtime: &'static str,
        version: String,
        supported: &'static str,
    },
    FreeThreaded,
    /// Only its source frames cannot be read.
    WithoutThreads,
    Layout {
        runtime: &'static str,
        version: String,
    },
}

impl UnsupportedRuntime {
    pub fn reason(&self) -> String {
        match self {
            Self::Version { runtime, version, supported } => {
                format!("This is {runtime} {version}, and memleak reads {runtime} {supported}")
            }
            Self::FreeThreaded => {
                "This is a free-threaded Python, and memleak reads builds with the GIL".into()
            }
            Self::WithoutThreads => {
                "This Perl is built without threads, and memleak walks only builds with them".into()
            }
            Self::Layout { runtime, version } => format!(
                "The memory of this {runtime} {version} is not laid out as expected: it is a debug \
                 build, has a debug allocator, or is starting or exiting"
            ),
        }
    }
}

impl fmt::Display for UnsupportedRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Its objects are counted as plain memory, without names.", self.reason())
    }
}
