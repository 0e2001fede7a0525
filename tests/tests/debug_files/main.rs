//! Names for a stripped service, from debug files that are somewhere else.

mod directories;
mod servers;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program, Report, Target, workspace};
use tempfile::TempDir;

/// Leaves the stripped program, and beside it the folder `symbols` with its debug file.
const SPLIT: &str =
    "mkdir -p symbols/42; objcopy --only-keep-debug $1 symbols/42/artifact; strip $1";

fn gateway() -> Program {
    Program::new("sessions.cpp").named("gateway")
}

fn symbols(program: &Program) -> PathBuf {
    program.build().with_file_name("symbols")
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The report on a service that leaks while it is traced with `flags`, once it has its holder.
fn trace(mut target: Target, mut command: Command, flags: &[&str]) -> Report {
    target.ask("open 1000");
    command.args(["-p", &target.pid().to_string(), "--exact", "--format", "json", "3600"]);
    let mut memleak = Memleak::start(command.args(flags));
    target.ask("open 100");
    memleak.report_until("a holder", |report| holder(report).is_some())
}

fn holder(report: &Report) -> Option<&str> {
    let mut groups = report["census"]["groups"].as_array()?.iter();
    groups.find(|group| group["type"] == "gateway::Session")?["held_by"][0].as_str()
}

#[track_caller]
fn assert_named(report: &Report) {
    assert_eq!(report.heap().through("gateway::open_session").live().totals().1, 400, "{report}");
    let has_line = |frame: &serde_json::Value| {
        frame["file"].as_str().is_some_and(|it| it.ends_with("sessions.cpp"))
            && frame["inlined"] == true
    };
    assert!(report["frames"].as_array().unwrap().iter().any(has_line), "{report}");
    assert!(holder(report).unwrap().contains("gateway::g_sessions"), "{:?}", holder(report));
    assert!(!report.has_note("stripped") && !report.has_note("missing"), "{:?}", report.notes());
}

#[track_caller]
fn assert_nameless(report: &Report) {
    assert_eq!(report.heap().through("gateway::open_session").totals(), (0, 0), "{report}");
    assert!(holder(report).unwrap().starts_with("gateway+0x"), "{:?}", holder(report));
}

/// A snapshot without names, on the machine of someone who is not root.
struct Laptop(TempDir);

impl Laptop {
    fn with_snapshot_of(program: &Program) -> Self {
        let report = trace(program.start(), Memleak::command(), &[]);
        assert_nameless(&report);
        assert!(report.has_note("--debug-dir"), "{:?}", report.notes());
        let home = tempfile::tempdir().unwrap();
        fs::set_permissions(&home, fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::chown(&home, Some(65534), Some(65534)).unwrap();
        fs::write(home.path().join("saved.json"), (*report).to_string()).unwrap();
        Self(home)
    }

    fn copy(&self, from: &Path, to: &str) {
        let mut copy = Command::new("cp");
        assert!(copy.args(["-r", text(from), to]).current_dir(&self.0).status().unwrap().success());
    }

    fn run(&self, args: &[&str], variables: &[(&str, &str)]) -> Ended {
        // The binary is opened first, since the user may not be able to reach its directory.
        let script =
            r#"exec setpriv --reuid 65534 --regid 65534 --clear-groups /dev/fd/3 "$@" 3<"$0""#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).arg(workspace::binary().canonicalize().unwrap()).args(args);
        command.env_clear().env("HOME", self.0.path()).envs(variables.iter().copied());
        Process::spawn(command.current_dir(&self.0)).wait()
    }

    /// The report, and what was said on stderr.
    #[track_caller]
    fn report(&self, args: &[&str], variables: &[(&str, &str)]) -> (Report, String) {
        let ended = self.run(&[args, &["--format", "json"]].concat(), variables);
        assert!(matches!(ended.code, Some(0 | 1)), "{ended:?}");
        (Report::parse(&ended.stdout), ended.stderr)
    }
}
