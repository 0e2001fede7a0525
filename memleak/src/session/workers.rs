//! The threads that keep a session going while its command waits, renders, or is blocked on output.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::clock::thread_cpu;
use memleak_process::sync::lock;
use tokio::sync::oneshot;

use super::trace::Running;
use super::wake;

/// Ticks come often at first, so that a short trace has a history too.
const TICKS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(1);
/// However many sites there are, ticks take about one part in this many of a core, unless that
/// would leave them further apart than [`SLOWEST_TICK`].
const TICK_SHARE: u32 = 150;
const SLOWEST_TICK: Duration = Duration::from_secs(5);

/// Dropping it ends the threads.
pub struct Workers {
    stop: Option<(mpsc::Sender<()>, oneshot::Sender<()>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(running: &Arc<Running>) -> Result<Self> {
        let ((stop_ticks, ticks_stopped), (stop_events, events_stopped)) =
            (mpsc::channel(), oneshot::channel());
        let runtime = crate::runtime::handle()?;
        let (for_ticks, for_events) = (running.clone(), running.clone());
        let threads = vec![
            Builder::new().name("ticks".into()).spawn(move || {
                for_ticks.tracer.health.watch("reads the counters", || {
                    tick(&for_ticks, &ticks_stopped);
                    Ok(())
                });
            })?,
            Builder::new().name("events".into()).spawn(move || {
                for_events.tracer.health.watch("follows forks and execs", || {
                    // Describing a process blocks, so it has a thread of its own.
                    let follow =
                        for_events.tracer.follow(events_stopped, || notice_end(&for_events));
                    Ok(runtime.block_on(follow)?)
                });
            })?,
        ];
        Ok(Self { stop: Some((stop_ticks, stop_events)), threads })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn tick(running: &Running, stopped: &mpsc::Receiver<()>) {
    let tick = || {
        if let Err(error) = lock(&running.aggregator).tick(running, false) {
            log::warn!("cannot read the kernel's counters: {error:#}");
        }
        notice_end(running);
    };
    repeat(tick, stopped);
}

/// Runs `tick` again and again, until the sender of `stopped` is dropped.
pub fn repeat(tick: impl Fn(), stopped: &mpsc::Receiver<()>) {
    let began = Instant::now();
    loop {
        let before = thread_cpu();
        tick();
        let affordable =
            ((thread_cpu() - before) * TICK_SHARE).min(SLOWEST_TICK).min(began.elapsed() / 4);
        let pause = (began.elapsed() / 20).clamp(*TICKS.start(), *TICKS.end()).max(affordable);
        // Uneven, so that no rhythm of the target's can beat against the ticks and look like a climb.
        if stopped.recv_timeout(pause.mul_f64(0.7 + 0.6 * fastrand::f64()))
            != Err(RecvTimeoutError::Timeout)
        {
            return;
        }
    }
}

fn notice_end(running: &Running) {
    if running.tracer.all_have_exited() {
        running.gone.store(true, SeqCst);
        wake::notify();
    }
}
