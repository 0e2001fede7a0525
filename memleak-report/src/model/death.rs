//! How the target's processes ended.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Finding, Process, Snapshot, milliseconds};

pub const SIGKILL: i32 = 9;
/// SIGHUP, SIGINT and SIGTERM.
const REQUESTS_TO_STOP: [i32; 3] = [1, 2, 15];

/// How a process ended. `code` and `signal` are both null if that was not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The kernel's out-of-memory killer sent the signal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
    /// When memleak noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

impl Exit {
    /// Whether it is known to have failed, rather than finished or been asked to stop.
    pub fn is_failure(&self) -> bool {
        self.out_of_memory
            || self.code.is_some_and(|code| code != 0)
            || self.signal.is_some_and(|signal| !REQUESTS_TO_STOP.contains(&signal))
    }
}

/// An out-of-memory kill in the kernel's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedKill {
    pub pid: u32,
    #[serde(with = "milliseconds")]
    pub at: Timestamp,
}

/// The end of one of a service's processes, as a store shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Death {
    /// Its `exit` is null if it ended between two traces, and nothing tells how.
    #[serde(flatten)]
    pub process: Process,
    /// When it ended; without an `exit`, the latest that it can have.
    #[serde(with = "milliseconds")]
    pub at: Timestamp,
    /// When the last snapshot before it was taken.
    #[serde(with = "milliseconds")]
    pub last_seen: Timestamp,
    /// That snapshot, with only the groups and sites that took the memory.
    pub snapshot: Option<Box<Snapshot>>,
}

impl Death {
    pub fn is_oom_kill(&self) -> bool {
        self.process.exit.is_some_and(|exit| exit.out_of_memory)
    }

    /// What took the memory, the most first.
    pub fn findings(&self) -> &[Finding] {
        let assessment = self.snapshot.as_ref().and_then(|it| it.assessment.as_ref());
        assessment.map_or(&[], |assessment| &assessment.findings)
    }
}

impl Snapshot {
    pub fn last_oom_kill(&self) -> Option<&Death> {
        self.deaths.iter().filter(|death| death.is_oom_kill()).max_by_key(|death| death.at)
    }

    /// Calls `change` on the snapshot of each death, and then on this one.
    pub fn for_each_part(&mut self, mut change: impl FnMut(&mut Self)) {
        self.deaths.iter_mut().filter_map(|it| it.snapshot.as_deref_mut()).for_each(&mut change);
        change(self);
    }
}
