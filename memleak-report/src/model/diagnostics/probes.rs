//! Why some of a file's allocations are not traced. Each displays as a clause that follows the
//! file's path, in a report's note and in `doctor`.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeProblem {
    NotTraced {
        function: String,
        reason: ProbeRefusal,
    },
    /// The file's symbols could not be read, for this reason.
    NotSearched(String),
    DebugFileNotSearched(String),
}

/// Why a function cannot be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeRefusal {
    TooManyProbes,
    GoCode,
    Entry,
    Exit,
}

impl fmt::Display for ProbeProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotTraced { function, reason } => write!(f, "{function} is not traced: {reason}"),
            Self::NotSearched(reason) => {
                write!(f, "its allocators, if any, are not traced: {reason}")
            }
            Self::DebugFileNotSearched(reason) => {
                write!(f, "its debug file was not searched for allocators: {reason}")
            }
        }
    }
}

impl fmt::Display for ProbeRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooManyProbes => "the file has too many probe points",
            Self::GoCode => "Go code has its own calling convention, and moves its stacks",
            Self::Entry => "none of its first instructions can be probed",
            Self::Exit => "it may not have a return probe, and an exit cannot be probed",
        })
    }
}

/// An allocator in a file whose calls the probes miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unseen {
    /// The allocator of this name is built in, without symbols.
    Stripped(&'static str),
    /// jemalloc's `malloc` is inlined into so many functions that have no probes.
    InlinedMalloc(usize),
    /// The same for its `free`.
    InlinedFree(usize),
    /// The file's `malloc` cannot be probed, for this reason.
    Refused(ProbeRefusal),
}

impl Unseen {
    pub fn hides_allocations(self) -> bool {
        !matches!(self, Self::InlinedFree(_))
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Stripped(_) => "install the program's debug file, or use --mode faults",
            Self::InlinedFree(_) => "confirm a leak by the growth of the process's memory",
            Self::InlinedMalloc(_) => {
                "name the functions that wrap it with --pool, or use --mode faults"
            }
            Self::Refused(_) => "name a function that it calls with --pool, or use --mode faults",
        }
    }
}

impl fmt::Display for Unseen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Stripped(name) => {
                write!(
                    f,
                    "it has {name} built in, without symbols, so those allocations are not seen"
                )
            }
            Self::InlinedMalloc(count) => write!(
                f,
                "jemalloc's malloc is inlined into {count} of its functions, so allocations there \
                 are not seen"
            ),
            Self::InlinedFree(count) => write!(
                f,
                "jemalloc's free is inlined into {count} of its functions, so blocks that are freed \
                 there still look outstanding"
            ),
            Self::Refused(reason) => write!(f, "its malloc is not traced: {reason}"),
        }
    }
}
