//! The overhead budget: what the heap probes may cost, and the thread that holds them to it.

mod clocks;
mod closing;
mod cost_model;
mod costs;
mod coverage;
mod driver;
mod forks;
mod policy;
#[cfg(test)]
mod policy_tests;
mod span;
mod stop;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};
use memleak_common::class::ClassSet;
use memleak_common::control::{Control, Sampling, Watch};
use memleak_process::sync::lock;
use memleak_report::analysis::estimate::Coverage;
use memleak_report::model::{Cost, Method, TraceDiagnostic};

use self::cost_model::CostModel;
use self::driver::Driver;
use crate::attach::Probes;
use crate::bpf::BpfMaps;
use crate::health::Health;

/// The part of a tracer that the budget is kept with.
pub struct HeapProbes {
    pub maps: Arc<BpfMaps>,
    pub probes: Arc<Mutex<Probes>>,
    pub health: Arc<Health>,
}

/// What bursts are to look for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// Nothing grows. They record every size, and are rarer.
    Nothing,
    /// No census of this heap says what grows.
    Everything,
    Classes(ClassSet),
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The most that the probes may take of one core, or of the target's CPU use if that is more.
    pub overhead: Option<f64>,
    /// The sampling that the user asked for.
    pub sampling: Sampling,
}

impl Budget {
    pub const EXACT: Self = Self { overhead: None, sampling: Sampling::EveryCall };

    pub fn is_exact(self) -> bool {
        self.overhead.is_none() && self.sampling == Sampling::EveryCall
    }

    fn first_status(self) -> Status {
        let method =
            if self.sampling == Sampling::EveryCall { Method::EveryCall } else { Method::Sampled };
        Status { method, coverage: Coverage::default() }
    }
}

/// How the trace has gone since the attach.
#[derive(Clone, Copy)]
pub struct Status {
    /// The coarsest so far.
    pub method: Method,
    pub coverage: Coverage,
}

/// Switches the probes on and, if there is a budget, keeps them within it until it is dropped.
pub struct OverheadController {
    budget: Budget,
    /// `None` if the heap is not traced.
    shared: Option<Arc<Shared>>,
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    /// Held by a burst, or by a reading of the counters.
    between_bursts: Mutex<()>,
    status: Mutex<Status>,
    cost_model: Mutex<CostModel>,
    aim: Mutex<Aim>,
    priority_refused: AtomicBool,
    heap: HeapProbes,
}

impl OverheadController {
    /// Returns once the target has been seen to be calm or busy, so that whatever is done to it
    /// after that counts as a change of load.
    pub fn start(maps: &BpfMaps, heap: Option<HeapProbes>, budget: Budget) -> Result<Self> {
        let mut controller = Self { budget, shared: None, thread: None };
        if let Some(heap) = heap {
            controller.shared = Some(Arc::new(Shared {
                between_bursts: Mutex::default(),
                status: Mutex::new(budget.first_status()),
                cost_model: Mutex::new(CostModel::start(&heap)?),
                aim: Mutex::new(Aim::Nothing),
                priority_refused: AtomicBool::default(),
                heap,
            }));
        }
        let control =
            Control { watch: Watch::All, epoch: 1, aimed: false, sampling: budget.sampling };
        let (Some(shared), Some(overhead)) = (controller.shared.clone(), budget.overhead) else {
            maps.shared.set_control(control);
            return Ok(controller);
        };

        let ((stop, stopped), (started, starting)) = (mpsc::channel(), mpsc::channel());
        let thread = Builder::new().name("overhead".into()).spawn(move || {
            match Driver::start(&shared, overhead, control) {
                Ok(driver) => {
                    let _ = started.send(Ok(()));
                    driver.run(&stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        controller.thread = Some((stop, thread));
        starting.recv()?.context("cannot keep to an overhead budget; --exact does without one")?;
        Ok(controller)
    }

    /// Runs `read` while no burst is under way, which would show half of its effects.
    pub fn between_bursts<T>(&self, read: impl FnOnce() -> T) -> (T, Status) {
        let Some(shared) = &self.shared else { return (read(), self.budget.first_status()) };
        let _no_burst = lock(&shared.between_bursts);
        (read(), *lock(&shared.status))
    }

    pub fn set_aim(&self, aim: Aim) {
        self.shared.iter().for_each(|shared| *lock(&shared.aim) = aim);
    }

    /// Says so if bursts have been timed without real-time priority.
    pub fn diagnostic(&self) -> Option<TraceDiagnostic> {
        let shared = self.shared.as_ref()?;
        let matters = lock(&shared.status).method == Method::Bursts;
        (matters && shared.priority_refused.load(Relaxed))
            .then_some(TraceDiagnostic::NoRealTimePriority)
    }

    /// What the heap probes have cost so far. If the figures are `estimated`, also what exact ones would.
    pub fn cost(&self, estimated: bool) -> Option<Cost> {
        let shared = self.shared.as_ref()?;
        let seen = lock(&shared.status).coverage.share();
        let mut cost_model = lock(&shared.cost_model);
        let rounded = |share: f64| (share * 1e6).ceil() / 1e6;
        Some(Cost {
            overhead: rounded(cost_model.overhead(&shared.heap).ok()?),
            budget: self.budget.overhead,
            every_call_overhead: estimated.then(|| rounded(cost_model.every_call_overhead(seen))),
        })
    }
}

impl Drop for OverheadController {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
