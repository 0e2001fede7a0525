//! What `memleak ps` could not see or rank.

use std::fmt;

use crate::units;

#[derive(Clone, Debug, PartialEq)]
pub enum PsDiagnostic {
    OwnPidNamespace,
    OthersHidden,
    ExitedWhileGrowing { pid: u32, name: String, bytes: u64, bytes_per_second: f64 },
    LimitUnknown { pid: u32, name: String },
}

impl fmt::Display for PsDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnPidNamespace => f.write_str(
                "memleak sees only the processes of its own PID namespace; \
                 run it on the host to see them all.",
            ),
            Self::OthersHidden => {
                f.write_str("/proc hides other users' processes; run memleak as root to see them.")
            }
            Self::ExitedWhileGrowing { pid, name, bytes, bytes_per_second } => write!(
                f,
                "{name} (PID {pid}) grew at {}/s to {}, and then exited.",
                units::bytes(*bytes_per_second),
                units::bytes(*bytes as f64)
            ),
            Self::LimitUnknown { pid, name } => {
                write!(f, "The limit of {name} (PID {pid}) is unknown: its cgroup cannot be seen.")
            }
        }
    }
}
