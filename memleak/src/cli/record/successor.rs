//! Finding the target again after it has restarted.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use memleak_process::procfs::{NotRunning, Process, process};

use super::warn;
use crate::processes::Selector;
use crate::session::{self, Wake};

/// The pause between looks grows from the first to the second, since each reads all of `/proc`.
const QUICKEST: Duration = Duration::from_millis(250);
const SLOWEST: Duration = Duration::from_secs(5);

pub struct Finder {
    selector: Selector,
    /// Once a target has been found by its PID: how to know its successor.
    likeness: Option<Likeness>,
    has_found: bool,
}

/// A PID names one process only. Another is the same service if all of this is the same.
#[derive(PartialEq)]
struct ServiceIdentity {
    program: PathBuf,
    command_line: Vec<u8>,
    cgroups: Vec<u8>,
    user: u32,
}

struct Likeness {
    identity: ServiceIdentity,
    /// When the youngest of those that ran alongside it started: they are siblings, not successors.
    since: u64,
    with_children: bool,
    /// The processes that were found last, and when they started.
    known: Vec<(u32, Option<u64>)>,
}

/// In clock ticks since boot, so that setting the clock does not make a process another.
fn started(pid: u32) -> Option<u64> {
    process::stat(pid).map(|stat| stat.starttime)
}

impl ServiceIdentity {
    fn of(pid: u32) -> Option<Self> {
        let path = |name: &str| format!("/proc/{pid}/{name}");
        let program = fs::read_link(path("exe")).ok()?;
        Some(Self {
            program: program.to_string_lossy().trim_end_matches(" (deleted)").into(),
            command_line: fs::read(path("cmdline")).ok()?,
            cgroups: fs::read(path("cgroup")).unwrap_or_default(),
            user: fs::metadata(path("")).ok()?.uid(),
        })
    }
}

impl Likeness {
    fn find(&self) -> Result<Vec<Process>> {
        let reopen =
            |&(pid, then): &(u32, _)| Process::open(pid).ok().filter(|_| started(pid) == then);
        let survivors: Vec<_> = self.known.iter().filter_map(reopen).collect();
        if !survivors.is_empty() {
            return Ok(survivors);
        }
        let pids = process::all().into_iter().map(|stat| stat.pid.cast_unsigned());
        let alike = pids.filter(|&pid| ServiceIdentity::of(pid).as_ref() == Some(&self.identity));
        let later = alike
            .filter_map(|pid| Process::open(pid).ok())
            .filter(|it| started(it.pid) > Some(self.since));
        let Some(eldest) = later.min_by_key(|process| (started(process.pid), process.pid)) else {
            bail!(NotRunning("the target has exited".into()));
        };
        let children =
            if self.with_children { process::descendants(&[eldest.pid]) } else { Vec::new() };
        let children = children.into_iter().filter_map(|pid| Process::open(pid).ok());
        Ok([eldest].into_iter().chain(children).collect())
    }
}

impl Finder {
    pub fn new(selector: Selector) -> Self {
        Self { selector, likeness: None, has_found: false }
    }

    /// The target's processes, as soon as there are any. `None` if `end` or a signal came first.
    pub fn wait(&mut self, end: Option<Instant>, talks: bool) -> Result<Option<Vec<Process>>> {
        let by_pid = matches!(self.selector, Selector::Pids(_));
        let (began, mut has_said) = (Instant::now(), false);
        // What is found must be there at the next look too: a process that has only just started
        // has not loaded its allocator.
        let mut is_settled = !self.has_found;
        loop {
            let mut pause = (began.elapsed() / 8).clamp(QUICKEST, SLOWEST);
            match self.find() {
                Ok(processes) if is_settled => return Ok(Some(processes)),
                Ok(_) => (is_settled, pause) = (true, QUICKEST),
                // A mistyped PID never turns up. Later errors may pass, as when old and new
                // processes overlap.
                Err(error) if !self.has_found && (by_pid || !error.is::<NotRunning>()) => {
                    return Err(error);
                }
                Err(error) => {
                    is_settled = false;
                    let is_routine = self.has_found && error.is::<NotRunning>();
                    match (std::mem::replace(&mut has_said, true), is_routine) {
                        (false, false) => warn(format_args!("waiting, since {error:#}")),
                        (false, true) if talks => {
                            drop(writeln!(io::stderr(), "Waiting for the target to start again."))
                        }
                        _ => {}
                    }
                }
            }
            let next = Instant::now() + pause;
            if session::pause(end.map_or(next, |end| end.min(next))) == Wake::Interrupted
                || end.is_some_and(|end| Instant::now() >= end)
            {
                return Ok(None);
            }
        }
    }

    fn find(&mut self) -> Result<Vec<Process>> {
        let processes = match (&self.likeness, &self.selector) {
            (Some(likeness), _) => likeness.find()?,
            // The PID may be a stranger's by now.
            (None, Selector::Pids(_)) if self.has_found => {
                bail!(NotRunning("the target has exited".into()))
            }
            (None, selector) => selector.find()?,
        };
        let known = processes.iter().map(|process| (process.pid, started(process.pid))).collect();
        if let Some(likeness) = &mut self.likeness {
            likeness.known = known;
        } else if matches!(self.selector, Selector::Pids(_)) {
            let identity = ServiceIdentity::of(processes[0].pid);
            let alike = process::all()
                .into_iter()
                .map(|stat| stat.pid.cast_unsigned())
                .filter(|&pid| ServiceIdentity::of(pid) == identity);
            let since = alike.filter_map(started).max();
            self.likeness = identity.zip(since).map(|(identity, since)| Likeness {
                identity,
                since,
                with_children: processes.len() > 1,
                known,
            });
        }
        self.has_found = true;
        Ok(processes)
    }

    /// The selector by which a session finds these processes.
    pub fn selector_of(&self, processes: &[Process]) -> Selector {
        match self.selector {
            Selector::Pids(_) => {
                Selector::Pids(processes.iter().map(|process| process.pid).collect())
            }
            _ => self.selector.clone(),
        }
    }
}
