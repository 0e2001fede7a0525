//! What analysis adds to a snapshot.

use serde::{Deserialize, Serialize};

use super::Limit;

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
    /// The rate of net growth, and its 95% interval.
    pub bytes_per_second: Option<f64>,
    pub bytes_per_second_low: Option<f64>,
    pub bytes_per_second_high: Option<f64>,
    /// Why, in one line; for an undecided site, what would decide it.
    pub evidence: Option<String>,
    /// When this site alone would reach the cgroup's or the machine's limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_to_limit: Option<f64>,
    /// It matches `--ignore`: listed, but never a finding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Net bytes at each of the view's `timeline.seconds`; kept for the leading sites only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<Option<i64>>,
}

impl Pattern {
    /// The verdict, given that the pattern was watched for long enough.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Climbing => Verdict::Growing,
            Self::Level => Verdict::Stable,
            Self::Replacing => Verdict::Turnover,
            _ => Verdict::Undecided,
        }
    }
}

impl Judgement {
    /// Whether it is growing, and nobody has asked to ignore that.
    pub fn is_finding(&self) -> bool {
        self.verdict == Verdict::Growing && !self.ignored
    }

    /// Sets the low bound, the rate and the high bound, without the digits that mean nothing.
    pub fn set_rate(&mut self, rate: Option<[f64; 3]>) {
        let rounded = |rate: f64| (rate * 1e4).round() / 1e4 + 0.0;
        [self.bytes_per_second_low, self.bytes_per_second, self.bytes_per_second_high] =
            rate.map_or([None; 3], |rate| rate.map(|rate| Some(rounded(rate))));
    }

    /// Sets the time that is left, if the site is growing.
    pub fn set_limit(&mut self, limit: Option<Limit>) {
        self.seconds_to_limit = limit
            .zip(self.bytes_per_second)
            .filter(|&(_, rate)| self.verdict == Verdict::Growing && rate > 0.0)
            .map(|(limit, rate)| (limit.free_bytes as f64 / rate).round());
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
}
