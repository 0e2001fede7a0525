//! One continuous look at a target, from the attach to the detach: what every live command is built on.

mod aggregator;
mod assemble;
mod blocks;
mod hunter;
mod inspect;
mod mapping_bursts;
mod notes;
mod objects;
mod observer;
mod plan;
mod polling;
mod pressure;
mod recorded;
#[cfg(test)]
mod tests;
mod trace;
mod tracer;
mod views;
mod wake;
mod workers;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use memleak_process::memory::LiveMemory;
use memleak_process::procfs::limit::{self, limit};
use memleak_process::procfs::usage::{huge_page_bytes, read_lossy};
use memleak_process::procfs::{Process, runtime};
use memleak_report::analysis::{assess, reconcile};
use memleak_report::model::{FORMAT, Memory, Runtime, Snapshot, Target, VERSION, Window};

use self::observer::{Observation, Observer};
pub use self::plan::{Plan, Subject};
use self::polling::Polling;
use self::pressure::PressureWatch;
pub use self::trace::Trace;
pub use self::tracer::Tracer;
pub use self::wake::{Wake, listen, pause};
use crate::bpf::features::{self, NoProbes};
use crate::processes::Launched;

/// Dropping it detaches.
pub struct Session {
    /// Fields drop in order: the probes go, and only then is a command ended.
    observer: Box<dyn Observer>,
    launched: Option<Launched>,
    name: String,
    runtime: Option<Runtime>,
    run_id: String,
    started: Timestamp,
    pressure: PressureWatch,
}

impl Session {
    /// Returns once every probe is live. A launched command is held until the first [`Self::wait`],
    /// which must be on this thread.
    pub fn start(plan: Plan) -> Result<Self> {
        let (processes, launched) = match &plan.subject {
            Subject::Running(selector) => (selector.find()?, None),
            Subject::Kernel => (Vec::new(), None),
            Subject::Command { words, divert_stdout } => {
                features::check_kernel()?;
                let launched = Launched::start(words, *divert_stdout)?;
                (vec![Process::open(launched.pid())?], Some(launched))
            }
        };
        listen()?;
        let name = processes.first().map_or_else(|| "kernel".into(), Process::name);
        let observer: Box<dyn Observer> = match Trace::start(plan.clone(), processes) {
            Ok(trace) => Box::new(trace),
            Err(error) => Box::new(without_probes(&plan, error)?),
        };
        Ok(Self { launched, ..Self::over(observer, name) })
    }

    fn over(observer: Box<dyn Observer>, name: String) -> Self {
        let runtime = observer.running().first().and_then(|&pid| runtime::detect(pid));
        let (run_id, started) = (new_run_id(), Timestamp::now());
        let pressure = PressureWatch::start(observer.running());
        Self { observer, launched: None, name, runtime, run_id, started, pressure }
    }

    /// For stderr: "Attached to api (pid 4242), tracing heap (glibc)."
    pub fn attached_line(&self) -> String {
        self.observer.attached_line(&self.name)
    }

    pub fn wait(&mut self, deadline: Instant) -> Wake {
        self.wait_unless(deadline, |_| false)
    }

    /// Like [`Self::wait`], but a report is also requested when the target passes 90% of its memory
    /// limit. That report has a fresh census.
    pub fn wait_for_limit(&mut self, deadline: Instant) -> Wake {
        self.wait_unless(deadline, |session| {
            let has_passed = session.pressure.take_passing();
            if let Some(census) = session.observer.census().filter(|_| has_passed) {
                census.count_now();
            }
            has_passed
        })
    }

    fn wait_unless(&mut self, deadline: Instant, wants_report: impl Fn(&mut Self) -> bool) -> Wake {
        if let Some(Err(error)) = self.launched.as_mut().map(Launched::release) {
            log::warn!("{error:#}");
        }
        loop {
            let look = self.pressure.next_look();
            match wake::wait(deadline.min(look), || self.observer.is_gone()) {
                Wake::Deadline if look < deadline => self.pressure.look(self.observer.running()),
                wake => return wake,
            }
            if wants_report(self) {
                return Wake::ReportRequested;
            }
        }
    }

    /// `None` if it goes on without probes.
    pub fn trace(&self) -> Option<&Trace> {
        self.observer.trace()
    }

    pub fn peek_at_groups(&self, snapshot: &mut Snapshot) {
        if let Some((worker, census)) = self.observer.census().zip(snapshot.census.as_mut()) {
            worker.peek(census);
        }
    }

    /// A report as of now, judged and with the most suspect sites first.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        // Observing can take seconds, and a process may exit before that or meanwhile.
        self.pressure.look(self.observer.running());
        let Observation { seconds, processes, usage, footprint, released, figures } =
            self.observer.observe()?;
        self.pressure.look(self.observer.running());
        let pid = self.observer.running().first().copied();
        // An exec or a dlopen may have brought one.
        self.runtime = pid.and_then(runtime::detect).or(self.runtime);
        let limit = pid.and_then(limit);
        let no_limit = pid.filter(|_| limit.is_none()).and_then(limit::diagnostic);
        let mut snapshot = Snapshot {
            run_id: self.run_id.clone(),
            window: Window { start: self.started, seconds: (seconds * 1e3).round() / 1e3 },
            memory: usage.map(|[start, end]| Memory {
                start,
                end,
                huge_page_bytes: huge_page_bytes(),
                footprint: Some(footprint),
                limit,
                released,
                runtime: self.runtime,
                ..Memory::default()
            }),
            ..on_this_host(Target { name: self.name.clone(), processes }, figures)
        };
        snapshot.add_notes(no_limit);
        self.pressure.describe(&mut snapshot);
        reconcile::explain(&mut snapshot);
        assess(&mut snapshot, 0.0);
        Ok(snapshot)
    }
}

/// Goes on with the census if probes are ruled out, the target can be read, and nothing that was
/// asked for needs them. Otherwise it gives back the `error`.
fn without_probes(plan: &Plan, error: anyhow::Error) -> Result<Polling> {
    let reason = error.downcast_ref::<NoProbes>().filter(|_| !plan.needs_probes());
    let (Some(reason), Subject::Running(selector)) = (reason, &plan.subject) else {
        return Err(error);
    };
    let processes = selector.find()?;
    if LiveMemory::open(processes[0].pid).is_err() {
        return Err(error);
    }
    Polling::start(processes, plan.settings.follow, reason.to_string())
}

/// A snapshot of a new run on this host, taken now, that says nothing yet.
pub fn blank_snapshot(target: Target) -> Snapshot {
    on_this_host(target, Snapshot::default())
}

fn on_this_host(target: Target, figures: Snapshot) -> Snapshot {
    let boot_id = read_lossy(Path::new("/proc/sys/kernel/random/boot_id")).unwrap_or_default();
    Snapshot {
        format: FORMAT.into(),
        version: VERSION,
        run_id: new_run_id(),
        host: memleak_process::procfs::host::name(),
        boot_id: boot_id.trim().into(),
        window: Window { start: Timestamp::now(), seconds: 0.0 },
        target,
        ..figures
    }
}

fn new_run_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
