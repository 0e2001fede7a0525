//! What a trace lost or could not see.

use std::fmt;

use crate::units::{count, seconds};

#[derive(Clone, Debug, PartialEq)]
pub enum TraceDiagnostic {
    /// For this reason.
    NoProbes(String),
    NoAllocator,
    LateAllocator,
    /// So many allocations were seen.
    NothingRecorded(u64),
    NoAllocation {
        memory_grew: bool,
    },
    NoRegionEvent,
    Thinned {
        max_blocks: u64,
    },
    Lost(Loss, u64),
    Gap {
        after: GapCause,
        times: u64,
        longest_seconds: f64,
    },
    UntracedChildren(u64),
    NotFullyTraced {
        pid: u32,
        reason: String,
    },
    UnsafeReturnProbes {
        harm: &'static str,
        fixed_in: &'static str,
    },
    NoRealTimePriority,
    BlockListCut(u64),
    SlabsCountTwice,
    FaultsShowWhoTouched,
    PagesUnchecked,
    PhysicalPagesHidden,
    OlderPagesNotSearched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Blocks { limit: u64 },
    Stacks { limit: u64 },
    Frames { limit: u32 },
    EmptySites,
    Frees,
    Faults,
    MappingCalls,
    StreamedCalls,
    Threads,
    Children,
    SkippedEvents,
    LifeEvents,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GapCause {
    Fork,
    Exec,
    NewCode {
        stacks_cut: u64,
    },
    /// The thread that perf-event probes were attached by has exited.
    ThreadExit,
}

impl fmt::Display for TraceDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match *self {
            Self::NoProbes(ref reason) => &format!(
                "Sites are missing, since there are no probes: {reason}. The rest comes from the \
                 census and the kernel's figures."
            ),
            Self::NoAllocator => {
                "No allocator can be probed: the program is stripped and static, or does not use \
                 malloc, as in Go. Its regions are traced instead; if it has symbols, --pool names \
                 its allocator."
            }
            Self::LateAllocator => {
                "An allocator turned up after the attach, so its heap is traced from then on, in \
                 place of mappings and page faults; --mode all traces both."
            }
            Self::NothingRecorded(seen) => &format!(
                "None of the {} allocations seen was recorded, because of the size limits or the \
                 sampling; this says nothing about leaks.",
                count(seen)
            ),
            Self::NoAllocation { memory_grew: true } => {
                "The probes are live, but saw no allocation: the target fills memory that it had \
                 before, or gets it without malloc. --mode all shows who touches or maps it."
            }
            Self::NoAllocation { memory_grew: false } => {
                "The probes are live, but saw no allocation: the target was idle, or gets its \
                 memory elsewhere. Trace it under load, or try --mode all."
            }
            Self::NoRegionEvent => {
                "The probes are live, but saw no call or fault: the target took no new memory from \
                 the kernel. Trace it for longer, or try --mode all."
            }
            Self::Thinned { max_blocks } => &format!(
                "The table of {} live blocks filled up, so allocations are sampled and the figures \
                 are estimates; raise --max-blocks to record them all.",
                count(max_blocks)
            ),
            Self::Lost(loss, lost) => &loss.sentence(&count(lost)),
            Self::Gap { after, times, longest_seconds } => {
                let times = if times == 1 { "once".into() } else { count(times) + " times" };
                let (longest, (cause, effect)) = (seconds(longest_seconds), after.words());
                &format!(
                    "There was a gap of up to {longest} after {cause} ({times}), in which {effect}."
                )
            }
            Self::UntracedChildren(children) => &format!(
                "The target has had child processes that are not traced ({}); -f (--follow) \
                 includes them.",
                count(children)
            ),
            Self::NotFullyTraced { pid, ref reason } => {
                &format!("Process {pid} is not fully traced: {reason}.")
            }
            Self::UnsafeReturnProbes { harm, fixed_in } => &format!(
                "On this kernel a return probe can {harm}, so functions are probed at their exits, \
                 which costs more; {fixed_in} have the fix."
            ),
            Self::NoRealTimePriority => {
                "memleak was refused real-time priority, so on a busy host a burst may end late and \
                 slow the target for that long; grant CAP_SYS_NICE, and under systemd leave \
                 RestrictRealtime= off."
            }
            Self::BlockListCut(listed) => {
                &format!("Only the oldest {} blocks are listed.", count(listed))
            }
            Self::SlabsCountTwice => {
                "A slab's pages (under allocate_slab) and the objects in them both count in the \
                 total. Sites under alloc_bulk are eBPF maps growing, memleak's own among them."
            }
            Self::FaultsShowWhoTouched => {
                "A fault's stack is the code that touched a page, which need not be the code that \
                 leaks."
            }
            Self::PagesUnchecked => {
                "A process's pages could not be checked, as happens once it has exited: its latest \
                 faults count one page each, and memory that it gave back last may still be counted."
            }
            Self::PhysicalPagesHidden => {
                "Without CAP_SYS_ADMIN the kernel hides physical pages, so huge pages and the zero \
                 page are inferred and the faults view is an estimate."
            }
            Self::OlderPagesNotSearched => {
                "The largest mappings were not searched for pages from before the attach, so net \
                 growth in the faults view is an upper bound."
            }
        };
        f.write_str(text)
    }
}

impl Loss {
    fn sentence(self, lost: &str) -> String {
        let (what, remedy) = match self {
            Self::Blocks { limit } => (
                &*format!("Allocations left out because {} blocks were live", count(limit)),
                "; raise --max-blocks",
            ),
            Self::Stacks { limit } => (
                &*format!(
                    "Allocations without a stack because {} stacks were in use",
                    count(limit)
                ),
                "; raise --max-stacks",
            ),
            Self::Frames { limit } => {
                (&*format!("Sites cut at {limit} frames"), "; raise --max-frames")
            }
            Self::EmptySites => (
                "Sites that held nothing and were dropped to make room",
                "; --max-stacks keeps more",
            ),
            Self::Frees => (
                "Frees that passed no probe, noticed when the address came back",
                ". Other such blocks may still be listed; --pool can name the function that frees them",
            ),
            Self::Faults => ("Page faults that came too fast to record", ""),
            Self::MappingCalls => ("Mapping calls that came too fast to record", ""),
            Self::StreamedCalls => {
                ("Calls that came too fast to print", "; the totals include them")
            }
            Self::Threads => ("Calls missed because the kernel had no memory for their thread", ""),
            Self::Children => ("Children not traced because the process table was full", ""),
            Self::SkippedEvents => (
                "Events on this host that the kernel skipped because a probe had been interrupted",
                ". Some may have been the target's",
            ),
            Self::LifeEvents => ("Forks, execs or exits that were noticed late", ""),
        };
        format!("{what}: {lost}{remedy}.")
    }
}

impl GapCause {
    /// The event, and what the gap after it means.
    fn words(self) -> (&'static str, String) {
        match self {
            Self::Fork => ("a fork", "the child's heap calls were not seen".into()),
            Self::Exec => ("an exec", "the new program's heap calls were not seen".into()),
            Self::NewCode { stacks_cut } => (
                "a dlopen or other change of code",
                match stacks_cut {
                    0 => "no stack led into the new code".into(),
                    cut => format!(
                        "stacks through the new code were cut short ({} in all)",
                        count(cut)
                    ),
                },
            ),
            Self::ThreadExit => (
                "the exit of a thread",
                "heap calls were not seen, so some freed blocks may still be listed".into(),
            ),
        }
    }
}
