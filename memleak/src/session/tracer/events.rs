//! Acts on what the probes send through their ring buffers.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use memleak_process::sync::lock;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::Tracer;

/// An untraced child that execs sheds its breakpoints by itself, and most do so within this time.
const TIME_TO_EXEC: Duration = Duration::from_millis(20);
/// Clearing them locks every process that maps the allocator, so it is not done more often.
const CLEARING_INTERVAL: Duration = Duration::from_millis(500);

impl Tracer {
    /// Runs until the sender of `stopped` is dropped, and calls `changed` after each fork, exec or exit.
    pub async fn follow(
        &self,
        mut stopped: oneshot::Receiver<()>,
        changed: impl Fn(),
    ) -> io::Result<()> {
        let life = watch(&lock(&self.manager).events)?;
        let calls = watch(&lock(&self.regions).calls)?;
        let log = watch(&*lock(&self.log))?;
        let (mut unprobe_at, mut next_clearing) = (None, Instant::now());
        loop {
            tokio::select! {
                _ = &mut stopped => return Ok(()),
                _ = sleep_until(unprobe_at.unwrap_or(next_clearing).into()), if unprobe_at.is_some() => {
                    lock(&self.manager).unprobe_children();
                    (unprobe_at, next_clearing) = (None, Instant::now() + CLEARING_INTERVAL);
                }
                ready = life.readable() => {
                    ready?.clear_ready();
                    lock(&self.manager).drain_events();
                    changed();
                    if lock(&self.manager).has_untraced_children() {
                        unprobe_at.get_or_insert(next_clearing.max(Instant::now() + TIME_TO_EXEC));
                    }
                }
                ready = calls.readable() => {
                    ready?.clear_ready();
                    lock(&self.regions).take_calls();
                }
                ready = log.readable() => {
                    ready?.clear_ready();
                    lock(&self.log).flush();
                }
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
