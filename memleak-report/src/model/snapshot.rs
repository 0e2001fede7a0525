//! The snapshot, field for field as JSON has it. `docs/snapshot-format.md` is its manual.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
pub use memleak_common::stack::View as ViewKind;
use serde::{Deserialize, Serialize};

use super::{
    Assessment, Census, Comparison, Container, Cost, Death, Exit, Group, Holding, Judgement,
    LoggedKill, Memory, Method, Pattern, Peek, Scan, SizeCount, Sizes, Timeline,
};

pub const FORMAT: &str = "memleak";
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub format: String,
    pub version: u32,
    pub kind: Kind,
    /// The same in every snapshot of one continuous trace.
    pub run_id: String,
    pub host: String,
    pub boot_id: String,
    pub window: Window,
    pub target: Target,
    /// `None` until the sites have been judged, and in files from before there was one.
    #[serde(flatten)]
    pub assessment: Option<Assessment>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub heap: Option<View>,
    pub mmap: Option<View>,
    pub brk: Option<View>,
    pub faults: Option<View>,
    pub kernel: Option<View>,
    #[serde(default)]
    pub census: Option<Census>,
    /// What the kernel says of the target's memory.
    pub memory: Option<Memory>,
    /// What a reader should know before believing the figures, a sentence each.
    #[serde(default)]
    pub notes: Vec<String>,
    /// What a `diff` or a `trend` was made of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan: Option<Scan>,
    /// In a trend, or a report on a store: how earlier processes ended, the newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deaths: Vec<Death>,
    /// From `record`: the kernel's kills, before the attach, of processes with the target's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_oom_kills: Vec<LoggedKill>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Snapshot,
    Diff,
    Trend,
}

/// From the attach to the report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    #[serde(with = "milliseconds")]
    pub start: Timestamp,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub processes: Vec<Process>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(with = "milliseconds")]
    pub started: Timestamp,
    /// The start in clock ticks since boot, which setting the clock does not move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_ticks: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// Its footprint when it was last seen, and how much of that it gained while it was traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gained_bytes: Option<i64>,
    /// Null while it runs.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Into `modules`.
    pub module: Option<usize>,
    /// The module's own virtual address, as `addr2line` takes it.
    pub offset: Address,
    /// This call was inlined into the next frame.
    pub inlined: bool,
    /// Reached by a frame pointer, not by unwind data.
    pub guessed: bool,
    /// Who runs it, if it is source code. Then it has no module or offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<super::Runtime>,
}

/// One kind of memory. Views overlap, so they are never summed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub exact: bool,
    pub method: Method,
    /// The share of calls that were seen.
    pub coverage: f64,
    /// What tracing cost the target.
    pub cost: Option<Cost>,
    pub dropped: Dropped,
    /// Of all sites, the omitted ones too.
    pub bytes: u64,
    pub count: u64,
    /// The bounds of `bytes`, if that is an estimate. Under sampling they are its 95% interval.
    pub bytes_low: Option<u64>,
    pub bytes_high: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub allocated_count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    pub sites_omitted: u64,
    /// Most suspect first. Sites that have freed everything are here too, with `bytes` 0.
    pub sites: Vec<Site>,
}

/// Each way of losing data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dropped {
    /// Allocations left out because a table or a buffer was full.
    pub blocks: u64,
    /// Allocations counted without their stack, under a site whose `stack` is empty.
    pub stacks: u64,
    /// Frees that passed no probe, noticed when the address was handed out again.
    pub frees: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// Of build ids and offsets: stable for the same binaries.
    pub id: SiteHash,
    /// Of module and function names: stable across rebuilds, and shared by calls in one function.
    pub key: SiteHash,
    /// Into `frames`, innermost first, inlined calls included.
    pub stack: Vec<usize>,
    pub truncated: bool,
    /// What backs the memory, in the views where that varies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backing: Option<Backing>,
    /// In the mmap view, the part of `bytes` that is resident or in swap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
    /// Allocated while traced and still outstanding.
    pub bytes: u64,
    pub count: u64,
    /// The bounds of `bytes`, if that is an estimate. Under sampling they are its 95% interval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_low: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_high: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub allocated_count: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Against the previous report; in a diff, NEW minus OLD.
    pub delta_bytes: Option<i64>,
    #[serde(flatten)]
    pub judgement: Judgement,
    /// The outstanding blocks by age, youngest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ages: Vec<Age>,
    /// The commonest sizes among the outstanding blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeCount>,
    #[serde(flatten)]
    pub holding: Holding,
    /// With `--peek`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peeks: Vec<Peek>,
    /// With `--show-allocs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<Block>,
    /// The part of `bytes` and `count` that is younger than `--older`. Only live text uses it.
    #[serde(skip)]
    pub young: Young,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Anonymous,
    File,
    /// Address space that cannot be touched (`PROT_NONE`).
    Reserved,
}

/// Outstanding blocks younger than `under_seconds`, and not in the entry before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Age {
    pub under_seconds: u64,
    pub bytes: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub pid: Option<u32>,
    pub address: Address,
    pub size: u64,
    pub age_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Young {
    pub bytes: u64,
    pub count: u64,
}

impl Snapshot {
    pub fn runtime(&self) -> Option<super::Runtime> {
        self.memory.as_ref()?.runtime
    }

    pub fn view(&self, kind: ViewKind) -> Option<&View> {
        [&self.heap, &self.mmap, &self.brk, &self.faults, &self.kernel][kind as usize].as_ref()
    }

    pub fn view_mut(&mut self, kind: ViewKind) -> &mut Option<View> {
        match kind {
            ViewKind::Heap => &mut self.heap,
            ViewKind::Mmap => &mut self.mmap,
            ViewKind::Brk => &mut self.brk,
            ViewKind::Faults => &mut self.faults,
            ViewKind::Kernel => &mut self.kernel,
        }
    }

    /// The views that were traced.
    pub fn views(&self) -> impl Iterator<Item = (ViewKind, &View)> {
        ViewKind::ALL.into_iter().filter_map(|kind| Some((kind, self.view(kind)?)))
    }

    pub fn groups(&self) -> &[Group] {
        self.census.as_ref().map_or(&[], |census| &census.groups)
    }

    pub fn site(&self, id: SiteHash) -> Option<&Site> {
        self.views().flat_map(|(_, view)| &view.sites).find(|site| site.id == id)
    }

    /// Whether it is one count, as `memleak census` makes, and not a trace.
    pub fn is_census(&self) -> bool {
        self.census.is_some() && self.views().next().is_none()
    }

    /// Whether every process of the target has ended.
    pub fn target_exited(&self) -> bool {
        let processes = &self.target.processes;
        !processes.is_empty() && processes.iter().all(|process| process.exit.is_some())
    }
}

impl Site {
    /// Whether too few of its calls were seen to rule out that its blocks pile up.
    pub fn is_suspect(&self) -> bool {
        self.judgement.pattern == Some(Pattern::Unproven) && !self.judgement.ignored
    }
}

impl Window {
    pub fn end(&self) -> Timestamp {
        let length = jiff::SignedDuration::try_from_secs_f64(self.seconds).unwrap_or_default();
        self.start.checked_add(length).unwrap_or(self.start)
    }
}

/// Declares a 64-bit number that JSON holds as hexadecimal text, since a double would round it.
macro_rules! hexadecimal {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16)
                    .map(Self)
                    .map_err(|_| format!("{text:?} is not a hexadecimal number of up to 16 digits"))
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    };
}

hexadecimal!(
    /// An address or an offset.
    Address, "{:#x}"
);
hexadecimal!(
    /// A site's `id` or `key`.
    SiteHash, "{:016x}"
);

/// Times are written to the millisecond, always with three digits, so that they sort as text.
pub mod milliseconds {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{time:.3}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        Timestamp::deserialize(deserializer)
    }
}
