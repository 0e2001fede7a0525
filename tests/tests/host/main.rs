//! Finding the process on a host: `memleak ps`, containers and pods.

mod kubernetes;
mod ps;
mod runc;
mod runtimes;

use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program};
use serde_json::Value;

/// `start PROGRAM ARGS` returns once that is ready, with its PID in `$!`. `place CGROUP PID` makes
/// that the process's cgroup as far as `/proc` shows, whichever version of cgroups the machine has.
const PRELUDE: &str = r#"mkfifo ready
    start() { "$@" >ready 2>&1 & read line <ready; }
    place() { echo "0::$1" >cgroup$2; mount --bind cgroup$2 /proc/$2/cgroup; }
    place / 1"#;

/// Runs `script` as process 1, with PIDs, mounts and a network of its own.
fn on_a_host(script: &str) -> Ended {
    let (workers, creeping) = (Program::new("workers.c").named("api"), Program::new("creeping.c"));
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--pid", "--net", "--fork", "--kill-child", "--mount-proc", "bash", "-ec"]);
    command.arg(format!("{PRELUDE}\n{script}\nexit")).current_dir(&folder);
    command.env("memleak", Memleak::command().get_program());
    Process::spawn(command.env("api", workers.build()).env("creeping", creeping.build())).wait()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
