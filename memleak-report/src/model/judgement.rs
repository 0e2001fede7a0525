//! What analysis adds to a snapshot.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::milliseconds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Growing,
    #[default]
    Undecided,
    Turnover,
    Stable,
}

/// What a site's net bytes did over time. Unlike the verdict it is given for a short window too,
/// so that `trend` can add windows up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    /// It keeps rising.
    Climbing,
    /// It is flat, or comes back to where it was.
    Level,
    /// It is level, and the site keeps replacing what it holds.
    Replacing,
    /// It rises ever more slowly.
    Slowing,
    /// It rose until a moment ago.
    Paused,
    /// It rose in too few steps to tell.
    Steps,
    /// It rose, and then all of it was freed.
    Released,
    /// It is taking back what was freed after the attach.
    Refilling,
    /// Its growth cannot be told from that of another site in its size class.
    Contested,
    /// Too few of its calls were seen.
    Unproven,
    /// It rises, but only because the call makes an allocator take fresh memory for all sites.
    Arena,
    /// It is a little higher, within its own swings.
    #[serde(other)]
    Drifting,
}

/// Is this site growing? These fields sit directly in the site's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// `bytes` less the older memory that they replaced.
    pub net_bytes: Option<i64>,
    /// Its bounds, if it is an estimate or other sites could have done the replacing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub net_bytes_low: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub net_bytes_high: Option<i64>,
    pub verdict: Verdict,
    pub pattern: Option<Pattern>,
    /// The rate of net growth, and the range that the fit allows.
    pub bytes_per_second: Option<f64>,
    pub bytes_per_second_low: Option<f64>,
    pub bytes_per_second_high: Option<f64>,
    /// Why, in one line; for an undecided site, what would decide it.
    pub evidence: Option<String>,
    /// When the resident memory of this site alone would reach the memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_to_limit: Option<f64>,
    /// In a diff: NEW's `count` minus OLD's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta_count: Option<i64>,
    /// It matches `--ignore`: listed, but never a finding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Net bytes at each of the view's `timeline.seconds`; kept for the leading sites only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<Option<i64>>,
}

impl Judgement {
    /// Whether it is growing, and nobody has asked to ignore that.
    pub fn is_finding(&self) -> bool {
        self.verdict == Verdict::Growing && !self.ignored
    }

    /// Adds the figures of a less suspect site that cannot be told from this one.
    pub fn add(&mut self, other: &Self) {
        let sum = |a: Option<i64>, b: Option<i64>| Some(a?.saturating_add(b?));
        let bound = |a: Option<i64>, b: Option<i64>| {
            a.or(b).and(sum(a.or(self.net_bytes), b.or(other.net_bytes)))
        };
        (self.net_bytes_low, self.net_bytes_high) = (
            bound(self.net_bytes_low, other.net_bytes_low),
            bound(self.net_bytes_high, other.net_bytes_high),
        );
        self.net_bytes = sum(self.net_bytes, other.net_bytes);
        let rate = self.rate().zip(other.rate());
        self.set_rate(rate.map(|(a, b)| [a[0] + b[0], a[1] + b[1], a[2] + b[2]]));
        (self.seconds_to_limit, self.series) = (None, Vec::new());
    }

    /// The low bound, the rate and the high bound.
    pub fn rate(&self) -> Option<[f64; 3]> {
        let rate = self.bytes_per_second?;
        let bound = |bound: Option<f64>| bound.unwrap_or(rate);
        Some([bound(self.bytes_per_second_low), rate, bound(self.bytes_per_second_high)])
    }

    /// Sets the low bound, the rate and the high bound, without the digits that mean nothing.
    pub fn set_rate(&mut self, rate: Option<[f64; 3]>) {
        let rounded = |rate: f64| (rate * 1e4).round() / 1e4 + 0.0;
        [self.bytes_per_second_low, self.bytes_per_second, self.bytes_per_second_high] =
            rate.map_or([None; 3], |rate| rate.map(|rate| Some(rounded(rate))));
    }

    /// Sets a pattern that was watched for long enough, with the verdict that follows from it.
    pub fn set_pattern(&mut self, pattern: Pattern, evidence: String) {
        self.verdict = match pattern {
            Pattern::Climbing => Verdict::Growing,
            Pattern::Level => Verdict::Stable,
            Pattern::Replacing => Verdict::Turnover,
            _ => Verdict::Undecided,
        };
        (self.pattern, self.evidence) = (Some(pattern), Some(evidence));
    }
}

/// A view over time. The lists are of one length.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// From the start of the window.
    pub seconds: Vec<f64>,
    /// The view's outstanding bytes.
    pub bytes: Vec<Option<u64>>,
    /// The target's resident memory.
    pub resident_bytes: Vec<Option<u64>>,
}

/// The inputs of a `diff` or a `trend`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub snapshots: u64,
    /// How much of the window was traced.
    pub traced_seconds: f64,
    /// Oldest first.
    pub restarts: Vec<Restart>,
    /// In a diff: what OLD's accumulating sites were multiplied by, to make up for its length.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_scale: Option<f64>,
}

/// Another process took the target's place between two snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    #[serde(with = "milliseconds")]
    pub at: Timestamp,
    /// Null for the kernel.
    pub pid: Option<u32>,
    /// The program or one of its libraries is another build.
    pub rebuilt: bool,
}

/// Continues "The target ...".
impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "restarted at {:.0}", self.at)?;
        if let Some(pid) = self.pid {
            write!(f, " as PID {pid}")?;
        }
        f.write_str(if self.rebuilt { ", rebuilt" } else { "" })
    }
}
