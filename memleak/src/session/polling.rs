//! A session without probes: the census and the kernel's figures say what grows and what holds it.

use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::thread::Builder;
use std::time::Instant;

use anyhow::Result;
use memleak_process::procfs::Process;
use memleak_process::sync::lock;
use memleak_report::analysis::FootprintHistory;
use memleak_report::model::{Snapshot, TraceDiagnostic, Usage};

use super::observer::{Observation, Observer};
use super::{wake, workers};
use crate::census::CensusWorker;
use crate::processes::Polled;

pub struct Polling {
    /// Why there are no probes.
    reason: String,
    census: CensusWorker,
    state: Arc<Mutex<State>>,
    /// Dropping it ends the thread.
    _stop: mpsc::Sender<()>,
}

struct State {
    began: Instant,
    processes: Polled,
    usage: Option<[Usage; 2]>,
    footprint: FootprintHistory,
}

impl Polling {
    pub fn start(processes: Vec<Process>, follow: bool, reason: String) -> Result<Self> {
        let (began, processes) = (Instant::now(), Polled::new(processes, follow));
        let footprint = FootprintHistory::of_ticks();
        let state = Arc::new(Mutex::new(State { began, processes, usage: None, footprint }));
        let (counted, polled, (stop, stopped)) = (state.clone(), state.clone(), mpsc::channel());
        let census = CensusWorker::start(began, move || {
            lock(&counted).processes.running().map(|it| (it.pid, it.described.space_id.0)).collect()
        })?;
        Builder::new().name("ticks".into()).spawn(move || {
            let tick = || {
                lock(&polled).tick();
                wake::notify();
            };
            workers::repeat(tick, &stopped);
        })?;
        Ok(Self { reason, census, state, _stop: stop })
    }
}

impl State {
    fn tick(&mut self) {
        self.processes.poll();
        if let Some(usage) = self.processes.usage() {
            self.footprint.push_usage(self.began.elapsed().as_secs_f64(), usage);
            self.usage = Some(usage);
        }
    }
}

impl Observer for Polling {
    fn attached_line(&self, name: &str) -> String {
        format!("Attached to {name} without probes, so no site is named: {}.", self.reason)
    }

    fn running(&self) -> Vec<u32> {
        lock(&self.state).processes.running().map(|traced| traced.pid).collect()
    }

    fn is_gone(&self) -> bool {
        self.running().is_empty()
    }

    fn observe(&mut self) -> Result<Observation> {
        let mut figures = Snapshot::default();
        figures.add_notes([TraceDiagnostic::NoProbes(self.reason.clone())]);
        self.census.describe(&mut figures);
        let mut state = lock(&self.state);
        state.tick();
        Ok(Observation {
            seconds: state.began.elapsed().as_secs_f64(),
            processes: state.processes.take_entries(),
            usage: state.usage,
            footprint: state.footprint.judge(),
            figures,
            ..Observation::default()
        })
    }

    fn census(&self) -> Option<&CensusWorker> {
        Some(&self.census)
    }
}
