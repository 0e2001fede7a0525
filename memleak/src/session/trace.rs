//! A session's probes, with the threads that read them and keep them within the budget.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use memleak_common::accounting::{Block, BlockKey};
use memleak_common::event::Call;
use memleak_common::stack::StackId;
use memleak_process::procfs::{Process, runtime};
use memleak_process::runtime::tracing::Tracing;
use memleak_report::analysis::SiteKey;
use memleak_report::model::{SiteHash, Target};
use rustc_hash::FxHashMap;

use super::aggregator::Aggregator;
use super::observer::{Observation, Observer};
use super::workers::Workers;
use super::{Plan, Subject, Tracer};
use crate::census::CensusWorker;
use crate::overhead::OverheadController;

/// Dropping it detaches.
pub struct Trace {
    /// Fields drop in order: the threads end before the probes go.
    _workers: Workers,
    pub(super) running: Arc<Running>,
    pub(super) plan: Plan,
    /// Each site's bytes at the last snapshot, if there was one.
    pub(super) reported: Option<FxHashMap<SiteKey, u64>>,
    pub(super) site_ids: FxHashMap<StackId, SiteHash>,
}

/// What the threads share. The aggregator's lock comes before all of the tracer's.
pub(super) struct Running {
    pub census: Option<CensusWorker>,
    pub aggregator: Mutex<Aggregator>,
    pub controller: OverheadController,
    pub tracer: Arc<Tracer>,
    pub gone: AtomicBool,
}

impl Trace {
    pub(super) fn start(mut plan: Plan, processes: Vec<Process>) -> Result<Self> {
        // A command, or a child that is followed, may turn out to be one.
        let is_interpreter = |it: &Process| runtime::detect(it.pid).and_then(Tracing::of).is_some();
        plan.settings.interpreters = matches!(plan.subject, Subject::Command { .. })
            || plan.settings.follow
            || processes.iter().any(is_interpreter);
        let tracer = Arc::new(Tracer::start(&plan.settings, processes)?);
        let aggregator = Aggregator::new(&plan);
        let controller =
            OverheadController::start(&tracer.maps, tracer.heap_probes(), plan.budget)?;
        let counted = tracer.clone();
        let address_spaces =
            move || counted.running().iter().map(|&(pid, id)| (pid, id.0)).collect();
        let census = plan.census.then(|| CensusWorker::start(aggregator.began, address_spaces));
        let running = Arc::new(Running {
            census: census.transpose()?,
            aggregator: Mutex::new(aggregator),
            controller,
            tracer,
            gone: AtomicBool::new(false),
        });
        let _workers = Workers::start(&running)?;
        Ok(Self { _workers, running, plan, reported: None, site_ids: FxHashMap::default() })
    }

    /// Shows each outstanding block to `visit`, keeping none.
    pub fn blocks(&self, visit: impl FnMut(&BlockKey, &Block)) -> Result<()> {
        Ok(self.running.tracer.maps.blocks.for_each(visit)?)
    }

    /// Some of the calls that have been streamed and not yet taken; none if there are none.
    pub fn take_calls(&self) -> Vec<Call> {
        self.running.tracer.take_calls()
    }

    /// How many calls came too fast to be streamed.
    pub fn lost_calls(&self) -> Result<u64> {
        Ok(self.running.tracer.maps.counters()?.lost_streamed_calls)
    }

    /// See [`memleak_common::control::Shared::stop_at`].
    pub fn stop_at(&self, stack: u64) {
        self.running.tracer.maps.shared.stop_at(stack);
    }
}

impl Observer for Trace {
    fn attached_line(&self, name: &str) -> String {
        let views = self.running.tracer.views();
        let processes = self.running.tracer.processes().into_iter().map(|(it, _)| it).collect();
        let target = Target { name: name.into(), processes };
        let whom = if target.processes.is_empty() {
            "the kernel".into()
        } else {
            target.describe(["pid"; 2])
        };
        let allocators = self.running.tracer.allocators().join(", ");
        let views = views.iter().map(|view| match view.name() {
            "heap" => format!("heap ({allocators})"),
            name => name.to_owned(),
        });
        format!("Attached to {whom}, tracing {}.", views.collect::<Vec<_>>().join(", "))
    }

    fn running(&self) -> Vec<u32> {
        self.running.tracer.running().into_iter().map(|(pid, _)| pid).collect()
    }

    fn is_gone(&self) -> bool {
        self.running.gone.load(SeqCst)
    }

    fn observe(&mut self) -> Result<Observation> {
        self.assemble()
    }

    fn census(&self) -> Option<&CensusWorker> {
        self.running.census.as_ref()
    }

    fn trace(&self) -> Option<&Trace> {
        Some(self)
    }
}
