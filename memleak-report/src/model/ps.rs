//! What `memleak ps` found, field for field as JSON has it.

use serde::Serialize;

use super::{Container, TargetVerdict, Window};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ranking {
    pub format: &'static str,
    pub version: u32,
    pub kind: &'static str,
    pub host: String,
    pub window: Window,
    /// The growing ones first, fastest first; then the undecided by their gain; then by size.
    pub services: Vec<Service>,
    /// In the order of their services, and within one by the same rule.
    pub processes: Vec<WatchedProcess>,
    pub notes: Vec<String>,
}

/// The processes of one container, one system service, or one program and its workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Service {
    /// That of its eldest process.
    pub name: String,
    pub unit: Option<String>,
    pub container: Option<Container>,
    pub pids: Vec<u32>,
    #[serde(flatten)]
    pub figures: Figures,
    /// The command that traces it.
    pub next: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct WatchedProcess {
    pub pid: u32,
    pub name: String,
    pub unit: Option<String>,
    pub container: Option<Container>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A footprint, and the verdict on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// How long it was watched.
    pub seconds: f64,
    pub bytes: u64,
    pub gained_bytes: i64,
    pub verdict: TargetVerdict,
    /// 0 unless it is growing.
    pub bytes_per_second: f64,
    /// At the rate of the whole service, whose processes share the limit.
    pub seconds_to_limit: Option<f64>,
    /// With `clear`: slower growth could have been missed.
    pub smallest_leak_per_second: Option<f64>,
    pub evidence: String,
}

impl Figures {
    pub fn is_growing(&self) -> bool {
        self.verdict == TargetVerdict::Growing
    }
}

impl Ranking {
    pub fn is_finding(&self) -> bool {
        self.services.iter().any(|service| service.figures.is_growing())
    }

    /// Each service with its processes.
    pub fn groups(&self) -> impl Iterator<Item = (&Service, &[WatchedProcess])> {
        let mut rest = &self.processes[..];
        self.services
            .iter()
            .map(move |service| (service, rest.split_off(..service.pids.len()).unwrap_or_default()))
    }
}
