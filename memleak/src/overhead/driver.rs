//! The controller's thread: it looks at the counters, asks the policy, and moves the probes.

use std::collections::BTreeSet;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use memleak_common::control::{Control, Watch};
use memleak_process::clock::thread_cpu;
use memleak_process::sync::lock;
use memleak_report::model::Method;

use super::closing::Closing;
use super::cost_model::CounterReading;
use super::coverage::CoverageMeter;
use super::policy::{Phase, Policy};
use super::span::Span;
use super::stop::JobControl;
use super::{Aim, Shared};
use crate::attach::slots;
use crate::bpf::removal;

/// A probe that is hit more often than this in a second is taken out between bursts. The others
/// cost less to leave in, switched off, than to move.
const BUSY: f64 = 200.0;

pub struct Driver<'a> {
    shared: &'a Shared,
    policy: Policy,
    meter: CoverageMeter,
    job: JobControl,
    control: Control,
    last: CounterReading,
    /// Where the time that busy probes are judged over begins.
    recent: CounterReading,
    /// The slots whose probes come and go. One that has been busy stays here until bursts end.
    busy: BTreeSet<u8>,
    closing: Closing,
    /// Held from the start of a burst until it has been drained.
    burst: Option<MutexGuard<'a, ()>>,
}

impl<'a> Driver<'a> {
    /// Switches the probes on, and takes a first look at the target.
    pub fn start(shared: &'a Shared, budget: f64, control: Control) -> Result<Self> {
        shared.priority_refused.store(!take_priority(), Relaxed);
        let reading = lock(&shared.cost_model).last.clone();
        let mut driver = Self {
            shared,
            policy: Policy::new(budget, fastrand::u64(..)),
            meter: CoverageMeter::default(),
            job: JobControl::take()?,
            control,
            recent: reading.clone(),
            last: reading,
            busy: BTreeSet::new(),
            closing: Closing::default(),
            burst: None,
        };
        driver.set(Watch::All);
        std::thread::sleep(driver.wait());
        driver.step()?;
        Ok(driver)
    }

    /// Runs until the sender of `stop` is dropped.
    pub fn run(mut self, stop: &Receiver<()>) {
        let health = &self.shared.heap.health;
        health.watch("keeps the overhead budget", || {
            while stop.recv_timeout(self.wait()) == Err(RecvTimeoutError::Timeout) {
                self.step()?;
            }
            Ok(())
        });
        // Nothing would limit their cost any more.
        if let Err(error) = health.check() {
            self.take_all_out();
            log::debug!("the heap is no longer traced: {error}");
        }
    }

    fn wait(&self) -> Duration {
        self.job.stay_awake(self.policy.phase() != Phase::Detached);
        Duration::from_secs_f64(self.policy.wait())
    }

    fn step(&mut self) -> Result<()> {
        let phase = self.policy.phase();
        if phase == Phase::Trace {
            self.recent = self.last.clone();
        }
        let span = self.span()?;
        self.meter.observe(phase, span);
        self.policy.is_hunting = *lock(&self.shared.aim) != Aim::Nothing;
        if self.closing.is_done() {
            self.finish_closing();
        }
        self.policy.observe(span);
        let next = self.policy.phase();
        // A probe that was left in may have become busy.
        if next != phase || next == Phase::Detached && self.note_busy() {
            self.switch(next)?;
        }
        self.publish();
        if matches!(next, Phase::Trace | Phase::Detached) {
            self.burst = None;
            lock(&self.shared.cost_model).calibration.refresh();
            if self.job.suspension_asked() {
                self.suspend()?;
            }
        }
        Ok(())
    }

    fn span(&mut self) -> Result<Span> {
        let mut cost_model = lock(&self.shared.cost_model);
        let span = cost_model.take_span(&self.shared.heap)?;
        self.last = cost_model.last.clone();
        Ok(span)
    }

    fn set(&mut self, watch: Watch) {
        self.control.watch = watch;
        self.shared.heap.maps.shared.set_control(self.control);
    }

    /// Says whether there are more busy slots than before.
    fn note_busy(&mut self) -> bool {
        let known = self.busy.len();
        self.busy.extend(self.last.slots_busier_than(BUSY, &self.recent));
        // Nothing shows which probes the children hit.
        if lock(&self.shared.cost_model).forks.are_many() {
            self.busy.extend(0..=u8::MAX);
        }
        self.recent = self.last.clone();
        self.busy.len() > known
    }

    fn place_probes(&mut self, phase: Phase) {
        let out = |slot: &u8| match phase {
            Phase::Trace | Phase::Burst => false,
            Phase::FreesOnly => !slots::FREEING.contains(slot),
            Phase::Detached => true,
        };
        let links =
            lock(&self.shared.heap.probes).set_closed(self.busy.iter().copied().filter(out));
        // The allocating probes and the freeing ones go separately, and each had about half the hits.
        self.closing.start(links, self.policy.tracing_rate() / 2.0);
    }

    /// Charges `cpu` for moving probes, which took `span`.
    fn charge(&mut self, span: Span, cpu: f64) {
        self.policy.switched(Span { cost: span.cost + cpu, cpu: span.cpu + cpu, ..span });
        lock(&self.shared.cost_model).charge(cpu);
    }

    fn finish_closing(&mut self) {
        let cpu = self.closing.finish();
        self.charge(Span::default(), cpu);
    }

    fn switch(&mut self, next: Phase) -> Result<()> {
        match next {
            Phase::Trace | Phase::Burst => {
                self.finish_closing();
                self.burst = Some(lock(&self.shared.between_bursts));
                // These waits were rest, and their length is not held against the probes.
                let waited = self.span()?;
                self.meter.observe(Phase::Detached, waited);
                self.charge(Span { seconds: 0.0, ..waited }, 0.0);
                if next != Phase::Burst {
                    self.busy.clear();
                }
            }
            Phase::FreesOnly | Phase::Detached => {
                self.set(if next == Phase::FreesOnly { Watch::Frees } else { Watch::Off });
                self.note_busy();
                self.publish();
            }
        }
        self.job.stay_awake(true);
        let before = thread_cpu();
        self.place_probes(next);
        let (cpu, span) = ((thread_cpu() - before).as_secs_f64(), self.span()?);
        if matches!(next, Phase::Trace | Phase::Burst) {
            self.begin_epoch(next);
        }
        self.meter.coverage.untraced_seconds += span.seconds;
        self.charge(span, cpu);
        Ok(())
    }

    fn begin_epoch(&mut self, phase: Phase) {
        self.control.epoch = self.control.epoch.wrapping_add(1);
        self.control.aimed = false;
        if let (Phase::Burst, Aim::Classes(classes)) = (phase, *lock(&self.shared.aim)) {
            self.shared.heap.maps.shared.set_aim(&classes);
            self.control.aimed = true;
        }
        self.set(Watch::All);
        self.recent = self.last.clone();
    }

    fn publish(&self) {
        let mut status = lock(&self.shared.status);
        status.coverage = self.meter.coverage;
        if self.policy.phase() != Phase::Trace {
            status.method = Method::Bursts;
        }
    }

    /// Takes every probe out for as long as memleak is stopped.
    fn suspend(&mut self) -> Result<()> {
        let phase = self.policy.phase();
        self.take_all_out();
        self.job.suspend();
        self.place_probes(phase);
        let span = self.span()?;
        self.meter.observe(Phase::Detached, span);
        self.publish();
        if phase != Phase::Detached {
            self.begin_epoch(phase);
        }
        Ok(())
    }

    fn take_all_out(&mut self) {
        lock(&self.shared.status).method = Method::Bursts;
        self.set(Watch::Off);
        self.finish_closing();
        let links = lock(&self.shared.heap.probes).set_closed(0..=u8::MAX);
        removal::close(links);
    }
}

/// A burst lasts until this thread runs again, so it must not queue behind the target. It sleeps
/// nearly always. Without the privilege a late end is still charged, and made up for by resting.
/// Returns whether it was granted.
fn take_priority() -> bool {
    // SAFETY: the struct holds only integers, and the call changes only this thread's scheduling.
    unsafe {
        let mut lowest: libc::sched_param = std::mem::zeroed();
        lowest.sched_priority = 1;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &lowest) == 0
    }
}
