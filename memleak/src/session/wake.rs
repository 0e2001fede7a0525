//! Waiting for the next thing that a command must act on. Signals belong to the whole process, so
//! they are kept from one session to the next.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use memleak_process::sync::lock;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Deadline,
    /// SIGUSR1.
    ReportRequested,
    /// SIGINT or SIGTERM; every later wait says so too.
    Interrupted,
    /// Every traced process has exited.
    TargetGone,
}

struct Signals {
    listening: bool,
    interrupted: bool,
    report_requested: bool,
}

static SIGNALS: Mutex<Signals> =
    Mutex::new(Signals { listening: false, interrupted: false, report_requested: false });
static CHANGED: Condvar = Condvar::new();

/// Takes over SIGINT, SIGTERM and SIGUSR1, if that has not been done.
pub fn listen() -> Result<()> {
    if std::mem::replace(&mut lock(&SIGNALS).listening, true) {
        return Ok(());
    }
    let runtime = crate::runtime::handle()?;
    let (mut interrupt, mut terminate, mut user) = {
        let _inside = runtime.enter();
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::user_defined1())?,
        )
    };
    let serve = async move {
        let mut first_asked = None;
        loop {
            let ending = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => true,
                _ = user.recv() => false,
            };
            // Asked again after a second, it stops waiting for its output. `timeout` and `sudo` can
            // each deliver one request twice at once.
            if ending && first_asked.get_or_insert_with(Instant::now).elapsed().as_secs() >= 1 {
                std::process::exit(2);
            }
            let mut signals = lock(&SIGNALS);
            *if ending { &mut signals.interrupted } else { &mut signals.report_requested } = true;
            CHANGED.notify_all();
        }
    };
    runtime.spawn(serve);
    Ok(())
}

/// Waits without a session, as for a target to come back.
pub fn pause(deadline: Instant) -> Wake {
    wait(deadline, || false)
}

/// Whoever makes `gone` true must then call [`notify`].
pub fn wait(deadline: Instant, gone: impl Fn() -> bool) -> Wake {
    let mut signals = lock(&SIGNALS);
    loop {
        if signals.interrupted {
            return Wake::Interrupted;
        } else if gone() {
            return Wake::TargetGone;
        } else if std::mem::take(&mut signals.report_requested) {
            return Wake::ReportRequested;
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Wake::Deadline;
        };
        signals = CHANGED.wait_timeout(signals, left).unwrap_or_else(PoisonError::into_inner).0;
    }
}

pub fn notify() {
    let _signals = lock(&SIGNALS);
    CHANGED.notify_all();
}
