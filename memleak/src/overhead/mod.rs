//! The overhead budget: what the heap probes may cost, and the thread that holds them to it.

mod clocks;
mod closing;
mod cost_model;
mod costs;
mod driver;
mod landmark;
mod meter;
mod passes;
mod policy;
#[cfg(test)]
mod policy_tests;
mod scout;
mod span;
mod stop;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};
use memleak_common::control::{Control, Sampling, Watch};
use memleak_common::stack::Frame;
use memleak_process::sync::lock;
use memleak_report::analysis::estimate::Exposure;
use memleak_report::model::{Cost, Method};

use self::cost_model::CostModel;
use self::driver::Driver;
use self::landmark::Landmark;
use self::scout::Scout;
pub use self::scout::Survey;
use crate::session::Tracer;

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
        Status { method, exposure: Exposure::default(), needs_landmark: false }
    }
}

/// How the trace has gone since the attach.
#[derive(Clone, Copy)]
pub struct Status {
    /// The coarsest so far.
    pub method: Method,
    pub exposure: Exposure,
    /// Whether [`OverheadController::find_landmark`] would improve the exposure.
    pub needs_landmark: bool,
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
    scout: Mutex<Scout>,
    /// The scout's last find, apart so that a burst does not wait for the next.
    landmark: Mutex<Option<Arc<Landmark>>>,
    priority_refused: AtomicBool,
    tracer: Arc<Tracer>,
}

impl OverheadController {
    /// Returns once the target has been seen to be calm or busy, so that whatever is done to it
    /// after that counts as a change of load.
    pub fn start(tracer: Arc<Tracer>, budget: Budget) -> Result<Self> {
        let mut controller = Self { budget, shared: None, thread: None };
        if tracer.wants_heap() {
            controller.shared = Some(Arc::new(Shared {
                between_bursts: Mutex::default(),
                status: Mutex::new(budget.first_status()),
                cost_model: Mutex::new(CostModel::start(&tracer)?),
                scout: Mutex::default(),
                landmark: Mutex::default(),
                priority_refused: AtomicBool::default(),
                tracer: tracer.clone(),
            }));
        }
        let control = Control { watch: Watch::All, epoch: 1, sampling: budget.sampling };
        let (Some(shared), Some(overhead)) = (controller.shared.clone(), budget.overhead) else {
            tracer.maps.shared.set_control(control);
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

    /// Picks the place in the target's code whose passes are counted from now on; none without a
    /// `survey`.
    pub fn find_landmark(&self, survey: Option<Survey>) {
        if let Some(shared) = &self.shared {
            let landmark = lock(&shared.scout).find(&shared.tracer, survey);
            *lock(&shared.landmark) = landmark;
        }
    }

    /// The places in the target's code that are known to run by the clock.
    pub fn timers(&self) -> Vec<Frame> {
        self.shared.as_ref().map(|shared| lock(&shared.scout).timers.clone()).unwrap_or_default()
    }

    /// Says so if bursts have been timed without real-time priority.
    pub fn priority_note(&self) -> Option<&'static str> {
        let shared = self.shared.as_ref()?;
        let matters = lock(&shared.status).method == Method::Bursts;
        (matters && shared.priority_refused.load(Relaxed)).then_some(
            "memleak was refused real-time priority, so on a busy host a burst may end late and slow the \
             target for that long; grant CAP_SYS_NICE, and under systemd leave RestrictRealtime= off.",
        )
    }

    /// What the heap probes have cost so far. If not all calls were seen, `allocations` is an
    /// estimate of how many were made.
    pub fn cost(&self, allocations: Option<f64>) -> Option<Cost> {
        let shared = self.shared.as_ref()?;
        let mut cost_model = lock(&shared.cost_model);
        let rounded = |share: f64| (share * 1e6).ceil() / 1e6;
        Some(Cost {
            overhead: rounded(cost_model.overhead(&shared.tracer).ok()?),
            budget: self.budget.overhead,
            every_call_overhead: allocations.map(|count| rounded(cost_model.overhead_of(count))),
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
