//! One continuous trace, from the attach to the detach: what every tracing command is built on.

mod aggregator;
mod assemble;
mod blocks;
mod hunter;
mod inspect;
mod notes;
mod plan;
mod tracer;
mod views;
mod wake;
mod workers;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use memleak_common::accounting::{Block, BlockKey};
use memleak_common::event::Call;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;
use memleak_process::procfs::{Process, runtime};
use memleak_report::analysis::SiteKey;
use memleak_report::model::{Runtime, SiteHash, Target};
use rustc_hash::FxHashMap;

use self::aggregator::Aggregator;
pub use self::assemble::blank_snapshot;
pub use self::plan::{Plan, Subject};
pub use self::tracer::Tracer;
pub use self::wake::{Wake, listen, pause};
use self::workers::Workers;
use crate::bpf::features;
use crate::census::CensusWorker;
use crate::overhead::OverheadController;
use crate::processes::Launched;

/// Dropping it detaches.
pub struct Session {
    /// Fields drop in order: the threads end, the probes go, and only then is a command ended.
    _workers: Workers,
    running: Arc<Running>,
    launched: Option<Launched>,
    plan: Plan,
    name: String,
    runtime: Option<Runtime>,
    run_id: String,
    started: Timestamp,
    /// Each site's bytes at the last snapshot, if there was one.
    reported: Option<FxHashMap<SiteKey, u64>>,
    site_ids: FxHashMap<StackId, SiteHash>,
}

/// What the session's threads share. The aggregator's lock comes before all of the tracer's.
struct Running {
    census: Option<CensusWorker>,
    aggregator: Mutex<Aggregator>,
    controller: OverheadController,
    tracer: Arc<Tracer>,
    gone: AtomicBool,
}

impl Session {
    /// Returns once every probe is live. A launched command is held until the first [`Self::wait`],
    /// which must be on this thread.
    pub fn start(plan: Plan) -> Result<Self> {
        let (processes, launched) = match &plan.subject {
            Subject::Running(selector) => (selector.find()?, None),
            Subject::Kernel => (Vec::new(), None),
            Subject::Command { words, divert_stdout } => {
                features::check_privileges()?;
                let launched = Launched::start(words, *divert_stdout)?;
                (vec![Process::open(launched.pid())?], Some(launched))
            }
        };
        listen()?;
        let name = processes.first().map_or_else(|| "kernel".into(), Process::name);
        let runtime = processes.first().and_then(|process| runtime::detect(process.pid));
        let tracer = Arc::new(Tracer::start(&plan.settings, processes)?);

        let (started, aggregator) = (Timestamp::now(), Aggregator::new(&plan));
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
        Ok(Self {
            _workers: Workers::start(&running)?,
            running,
            launched,
            plan,
            name,
            runtime,
            run_id: assemble::new_run_id(),
            started,
            reported: None,
            site_ids: FxHashMap::default(),
        })
    }

    /// For stderr: "Attached to api (4242): heap (glibc)."
    pub fn attached_line(&self) -> String {
        let views = self.running.tracer.views();
        let processes = self.running.tracer.processes().into_iter().map(|(it, _)| it).collect();
        let target = Target { name: self.name.clone(), processes };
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

    pub fn wait(&mut self, deadline: Instant) -> Wake {
        if let Some(Err(error)) = self.launched.as_mut().map(Launched::release) {
            log::warn!("{error:#}");
        }
        wake::wait(deadline, || self.running.gone.load(SeqCst))
    }

    /// The processes that have not exited.
    pub fn running(&self) -> Vec<(u32, AddressSpaceId)> {
        self.running.tracer.running()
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
