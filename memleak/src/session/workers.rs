//! The threads that keep a session going while its command waits, renders, or is blocked on output.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::procfs::memfd::thread_cpu;
use memleak_process::sync::lock;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::{Running, wake};

/// Ticks come often at first, so that a short trace has a history too.
const TICKS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(1);
/// However many sites there are, ticks take about one part in this many of a core, unless that
/// would leave them further apart than [`SLOWEST_TICK`].
const TICK_SHARE: u32 = 150;
const SLOWEST_TICK: Duration = Duration::from_secs(5);

/// An untraced child that execs sheds its breakpoints by itself, and most do so within this time.
const TIME_TO_EXEC: Duration = Duration::from_millis(20);
/// Clearing them locks every process that maps the allocator, so it is not done more often.
const CLEARING_INTERVAL: Duration = Duration::from_millis(500);

/// Dropping it ends the threads.
pub struct Workers {
    stop: Option<(mpsc::Sender<()>, oneshot::Sender<()>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(running: &Arc<Running>) -> Result<Self> {
        let ((stop_ticks, ticks_stopped), (stop_events, events_stopped)) =
            (mpsc::channel(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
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
                    Ok(runtime.block_on(follow(&for_events, events_stopped))?)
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
    let began = Instant::now();
    loop {
        let before = thread_cpu();
        if let Err(error) =
            lock(&running.aggregator).tick(&running.tracer, &running.controller, false)
        {
            log::warn!("cannot read the kernel's counters: {error:#}");
        }
        notice_end(running);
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

async fn follow(running: &Running, mut stopped: oneshot::Receiver<()>) -> io::Result<()> {
    let tracer = &running.tracer;
    let life = watch(&lock(&tracer.manager).events)?;
    let calls = watch(&lock(&tracer.regions).calls)?;
    let log = watch(&*lock(&tracer.log))?;
    let (mut unprobe_at, mut next_clearing) = (None, Instant::now());
    loop {
        tokio::select! {
            _ = &mut stopped => return Ok(()),
            _ = sleep_until(unprobe_at.unwrap_or(next_clearing).into()), if unprobe_at.is_some() => {
                lock(&tracer.manager).unprobe_children();
                (unprobe_at, next_clearing) = (None, Instant::now() + CLEARING_INTERVAL);
            }
            ready = life.readable() => {
                ready?.clear_ready();
                lock(&tracer.manager).drain_events();
                notice_end(running);
                if lock(&tracer.manager).has_untraced_children() {
                    unprobe_at.get_or_insert(next_clearing.max(Instant::now() + TIME_TO_EXEC));
                }
            }
            ready = calls.readable() => {
                ready?.clear_ready();
                lock(&tracer.regions).take_calls();
            }
            ready = log.readable() => {
                ready?.clear_ready();
                lock(&tracer.log).flush();
            }
        }
    }
}

fn watch(ring: &impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is a copy that the watcher owns, so it stays open and the same.
    Ok(unsafe {
        AsyncFd::register_with_interest(ring.as_fd().try_clone_to_owned()?, Interest::READABLE)
    }?)
}

fn notice_end(running: &Running) {
    let manager = lock(&running.tracer.manager);
    if !manager.traced.is_empty() && manager.running().next().is_none() {
        running.gone.store(true, SeqCst);
        wake::notify();
    }
}
