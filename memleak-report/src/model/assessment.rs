//! The verdict on the target as a whole.

use serde::{Deserialize, Serialize};

use super::SiteHash;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetVerdict {
    /// A site or a group grows, or the target's footprint climbs.
    Growing,
    /// There is evidence that nothing grows faster than `smallest_leak_per_second`.
    Clear,
    #[default]
    Undecided,
}

impl TargetVerdict {
    pub const ALL: [Self; 3] = [Self::Growing, Self::Clear, Self::Undecided];

    pub fn name(self) -> &'static str {
        match self {
            Self::Growing => "growing",
            Self::Clear => "clear",
            Self::Undecided => "undecided",
        }
    }
}

/// Is the target growing? These fields sit directly in the snapshot's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub verdict: TargetVerdict,
    /// With `growing`.
    pub bytes_per_second: Option<f64>,
    /// When resident memory would reach the memory limit at this pace.
    pub seconds_to_limit: Option<f64>,
    /// With `clear`: a leak slower than this could have been missed.
    pub smallest_leak_per_second: Option<f64>,
    /// Why; with `undecided`, also what would decide it.
    #[serde(default)]
    pub evidence: String,
    /// All of the growth matches `--ignore`, or is slower than `--min-rate`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// One for each cause that is not ignored, the fastest first.
    #[serde(default)]
    pub findings: Vec<Finding>,
}

impl Assessment {
    /// Whether the target is growing, and nobody has asked to ignore that.
    pub fn is_finding(&self) -> bool {
        self.verdict == TargetVerdict::Growing && !self.ignored
    }
}

/// One cause of growth, with all that shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: FindingCause,
    /// `None` for retention that is large but not growing.
    pub bytes_per_second: Option<f64>,
    /// The `key`s of the census's groups. The first names the finding.
    pub groups: Vec<SiteHash>,
    /// The `id`s of the sites that feed them, the main one first.
    pub sites: Vec<SiteHash>,
    /// What to do about it.
    pub next: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingCause {
    /// Live blocks.
    Heap,
    /// Free memory that an allocator keeps.
    Retention,
    Mappings,
    /// A runtime's own heap, which memleak cannot look into.
    Runtime,
    /// The kernel killed an earlier process for lack of memory.
    #[serde(rename = "oom-kill")]
    OomKill,
    #[default]
    #[serde(other)]
    Unknown,
}
