//! What analysis adds to a snapshot.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Growing,
    #[default]
    Undecided,
    Turnover,
    Stable,
}

/// Is this site growing? These fields sit directly in the site's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// `bytes` less the older memory that they replaced.
    pub net_bytes: Option<i64>,
    pub verdict: Verdict,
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
