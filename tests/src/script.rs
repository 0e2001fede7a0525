//! The distribution's own interpreters, each running a script that grows on `grow COUNT`.

use std::process::Command;

use crate::{Target, workspace};

#[derive(Clone, Copy, Debug)]
pub enum Script {
    Python,
    Perl,
    /// With a perf map, for the names of its JavaScript functions.
    Node,
}

impl Script {
    #[track_caller]
    pub fn start(self) -> Target {
        // The PATH may lead to a version manager's shim.
        let (interpreter, flags, script): (_, &[&str], _) = match self {
            Self::Python => ("/usr/bin/python3", &[], "grow.py"),
            Self::Perl => ("/usr/bin/perl", &[], "grow.pl"),
            Self::Node => ("/usr/bin/node", NODE_FLAGS, "grow.js"),
        };
        Target::start(Command::new(interpreter).args(flags).arg(workspace::sources().join(script)))
    }
}

/// The second names functions that have not been compiled yet. The others send V8's own log to a
/// temporary file, in place of the working directory.
const NODE_FLAGS: &[&str] = &[
    "--perf-basic-prof",
    "--interpreted-frames-native-stack",
    "--logfile=+",
    "--no-logfile-per-isolate",
];
