//! Each output, handed to the program that consumes it.

mod browser;
mod chromium;
mod files;
mod names;
mod pprof;
mod prometheus;
mod text;

use std::fs;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Report};
use tempfile::TempDir;

/// The name of one of the functions in `outputs.c`, as its debug information has it.
const HOSTILE: &str = r#""<script>window.hacked=1</script>&amp;""#;

/// A real trace of `outputs.c` or another program, saved in a directory of its own.
struct Trace {
    directory: TempDir,
    report: Report,
}

impl Trace {
    /// `old.json` has the leak, and `new.json` one more block in the cache.
    fn take() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut target = Program::new("outputs.c").start();
        let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
        let mut save_after = |command, name| {
            target.ask(command);
            let report = memleak.report();
            fs::write(directory.path().join(name), (*report).to_string()).unwrap();
            report
        };
        save_after("leak", "old.json");
        let report = save_after("cache", "new.json");
        assert_eq!(report.heap().totals(), (125_000, 112), "{report}");
        Self { directory, report }
    }

    /// Saves a report as `new.json`.
    fn of(report: Report) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("new.json"), (*report).to_string()).unwrap();
        Self { directory, report }
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).to_str().unwrap().into()
    }

    /// `memleak ARGS`, in the trace's directory.
    fn memleak(&self, args: &[&str]) -> Command {
        let mut command = Memleak::command();
        command.args(args).current_dir(&self.directory);
        command
    }

    /// Reports `new.json` to a file, and returns its path.
    #[track_caller]
    fn render(&self, name: &str, flags: &[&str]) -> String {
        succeed(self.memleak(&["report", "new.json", "--output", name]).args(flags));
        self.path(name)
    }
}

/// Returns its stdout.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let ended = Process::spawn(command).wait();
    assert_eq!(ended.code, Some(0), "{command:?}: {}{}", ended.stdout, ended.stderr);
    ended.stdout
}
