//! The overhead budget: what the heap probes may cost, and the thread that holds them to it.

mod clocks;
mod driver;
mod gauge;
mod meter;
mod policy;
#[cfg(test)]
mod policy_tests;
mod prices;
mod span;
mod stop;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};
use memleak_common::control::{Control, Sampling, Watch};
use memleak_common::stack::View;

use self::clocks::Clocks;
use self::driver::Driver;
use self::gauge::Look;
use self::prices::Prices;
use super::Tracer;
use crate::analysis::estimate::{Exposure, ratio};
use crate::snapshot::{Cost, Method};
use crate::sync::lock;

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
}

/// How the trace has gone since the attach.
#[derive(Clone, Copy, Default)]
pub struct Status {
    /// The coarsest so far.
    pub method: Method,
    pub exposure: Exposure,
    switching_cpu: f64,
}

/// Switches the probes on and, if there is a budget, keeps them within it until it is dropped.
pub struct Governor {
    shared: Arc<Shared>,
    budget: Budget,
    /// `None` if the heap is not traced.
    first: Option<Look>,
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    tracer: Arc<Tracer>,
    prices: Prices,
    /// Held by a burst, or by a reading of the counters.
    between_bursts: Mutex<()>,
    status: Mutex<Status>,
    clocks: Mutex<Clocks>,
}

impl Shared {
    fn look(&self) -> Result<Look> {
        let cpu = lock(&self.clocks).read(&self.tracer.probes);
        Ok(Look { at: Instant::now(), cpu, counters: self.tracer.kernel.counters()? })
    }
}

impl Governor {
    /// Returns once the target has been seen to be calm or busy, so that whatever is done to it
    /// after that counts as a change of load.
    pub fn start(tracer: Arc<Tracer>, budget: Budget) -> Result<Self> {
        let heap = lock(&tracer.hooks).views.contains(&View::Heap);
        let prices = if heap { Prices::measure() } else { Ok(Prices::default()) };
        let sampled = budget.sampling != Sampling::EveryCall;
        let method = if sampled { Method::Sampled } else { Method::EveryCall };
        let shared = Arc::new(Shared {
            tracer,
            prices: prices.context("cannot measure what a probe costs here")?,
            between_bursts: Mutex::default(),
            status: Mutex::new(Status { method, ..Status::default() }),
            clocks: Mutex::default(),
        });
        let first = heap.then(|| shared.look()).transpose()?;
        let control = Control { watch: Watch::All, epoch: 1, sampling: budget.sampling };
        let mut governor = Self { shared: shared.clone(), budget, first, thread: None };
        let Some(overhead) = budget.overhead.filter(|_| heap) else {
            shared.tracer.kernel.shared.set_control(control);
            return Ok(governor);
        };

        let ((stop, stopped), (started, starting)) = (mpsc::channel(), mpsc::channel());
        let thread = Builder::new().name("governor".into()).spawn(move || {
            match Driver::start(&shared, overhead, control) {
                Ok(driver) => {
                    let _ = started.send(Ok(()));
                    driver.run(&stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        governor.thread = Some((stop, thread));
        starting.recv()?.context("cannot keep to an overhead budget; --exact does without one")?;
        Ok(governor)
    }

    /// Runs `read` while no burst is under way, which would show half of its effects.
    pub fn between_bursts<T>(&self, read: impl FnOnce() -> T) -> (T, Status) {
        let _no_burst = lock(&self.shared.between_bursts);
        (read(), *lock(&self.shared.status))
    }

    /// What the heap probes have cost so far.
    pub fn cost(&self) -> Option<Cost> {
        let span = self.shared.look().ok()?.since(self.first.as_ref()?, self.shared.prices);
        let spent = span.cost + lock(&self.shared.status).switching_cpu;
        let overhead = ratio(spent, span.seconds * span.cores());
        Some(Cost { overhead: (overhead * 1e6).ceil() / 1e6, budget: self.budget.overhead })
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
