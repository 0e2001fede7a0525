//! How a view was traced, and what that cost.

use serde::{Deserialize, Serialize};

/// The coarsest method that the window needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    EveryCall,
    Sampled,
    Bursts,
    /// Even bursts cost too much, and only page faults were traced.
    FaultsOnly,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// CPU time that the probes took, as a share of one core or of the target's use if that is more.
    pub overhead: f64,
    /// The limit on `overhead`, if there was one.
    pub budget: Option<f64>,
    /// What `overhead` would be if every call were traced, when that is not so already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every_call_overhead: Option<f64>,
}
