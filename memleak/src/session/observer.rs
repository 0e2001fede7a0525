//! What a session needs of the kernel, whether or not it has probes.

use anyhow::Result;
use memleak_report::model::{Footprint, Process, Released, Snapshot, Usage};

use super::Trace;
use crate::census::CensusWorker;

pub trait Observer {
    fn attached_line(&self, name: &str) -> String;
    /// The PIDs of the processes that have not exited, eldest first.
    fn running(&self) -> Vec<u32>;
    /// Whether there were processes, and all have exited.
    fn is_gone(&self) -> bool;
    fn observe(&mut self) -> Result<Observation>;

    fn census(&self) -> Option<&CensusWorker> {
        None
    }

    fn trace(&self) -> Option<&Trace> {
        None
    }
}

/// The target as of now.
#[derive(Default)]
pub struct Observation {
    /// Since the attach.
    pub seconds: f64,
    /// One that has exited is listed once more.
    pub processes: Vec<Process>,
    /// At the attach and now; once the target has exited, when it was last seen.
    pub usage: Option<[Usage; 2]>,
    pub footprint: Footprint,
    pub released: Released,
    /// Only the views with their frames and modules, the census, and the notes.
    pub figures: Snapshot,
}
