//! The commands of the crontab and of the systemd units, as they are shipped and documented.

use std::fs;
use std::path::Path;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Signal, eventually, workspace};

use crate::{snapshots, text};

const CRONTAB: &str = include_str!("../../../packaging/cron/memleak");
const RECORD_UNIT: &str = include_str!("../../../packaging/systemd/memleak-record@.service");
const TREND_UNIT: &str = include_str!("../../../packaging/systemd/memleak-trend.service");
const MANUAL: &str = include_str!("../../../docs/cron.md");

/// The arguments of a documented command, with `changes` that point it at the test's own things.
fn arguments(command: &str, changes: &[(&str, &str)]) -> Vec<String> {
    assert!(MANUAL.contains(command), "docs/cron.md lacks {command:?}");
    let word = |word: &str| {
        changes.iter().find(|change| change.0 == word).map_or(word, |change| change.1).to_owned()
    };
    command.strip_prefix("memleak ").unwrap().split(' ').map(word).collect()
}

fn setting<'a>(unit: &'a str, name: &str) -> &'a str {
    unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

/// Starts a unit's command with no more capabilities than the unit allows.
fn start(unit: &str, changes: &[(&str, &str)]) -> Process {
    let allowed = setting(unit, "CapabilityBoundingSet").to_lowercase();
    let allowed: String =
        allowed.split_whitespace().map(|name| name.replace("cap_", ",+")).collect();
    let mut command = Command::new("setpriv");
    command.args(["--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{allowed}")]);
    Process::spawn(
        command.arg(workspace::binary()).args(arguments(setting(unit, "ExecStart"), changes)),
    )
}

fn assert_silent(mut process: Process) {
    let ended = process.wait();
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (Some(0), "", ""));
}

#[test]
fn the_crontab_records_and_has_nothing_to_mail() {
    let (store, name) = (tempfile::tempdir().unwrap(), format!("cron-{}", std::process::id()));
    let binary = store.path().join(&name);
    std::os::unix::fs::symlink(Program::new("leak.c").build(), &binary).unwrap();
    let _target = memleak_tests::Target::start(&mut Command::new(binary));
    let changes = [("api", &*name), ("/var/lib/memleak", text(store.path())), ("60s", "0.1")];
    let commands: Vec<_> =
        CRONTAB.lines().filter_map(|line| Some(line.split_once(" root ")?.1)).collect();
    assert_eq!(commands.len(), 2);
    for command in commands {
        assert_silent(Process::spawn(
            Memleak::command().env_clear().args(arguments(command, &changes)),
        ));
    }
    assert_eq!(snapshots(store.path()).len(), 1);
}

#[test]
fn the_units_run_within_their_capabilities() {
    let (store, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    // There is no systemd here to make a unit of the target.
    let pid = target.pid().to_string();
    let changes = [
        ("--unit", "--pid"),
        ("%i", &*pid),
        ("/var/lib/memleak", text(store.path())),
        ("5m", "0.2"),
    ];
    let recorder = start(RECORD_UNIT, &changes);
    eventually("a snapshot", || snapshots(store.path()).pop());
    let threads = procfs::process::Process::new(recorder.pid() as i32).unwrap().tasks().unwrap();
    let mut threads = threads.filter_map(|thread| thread.ok()?.stat().ok());
    let controller = threads.find(|thread| thread.comm == "overhead").unwrap();
    assert_eq!(controller.policy, Some(libc::SCHED_FIFO as u32), "the budget relies on it");
    assert!(!RECORD_UNIT.contains("\nRestrictRealtime="), "it would forbid that");
    recorder.signal(Signal::TERM);
    assert_silent(recorder);
    assert_silent(start(TREND_UNIT, &changes));
}

#[test]
fn systemd_accepts_the_units() {
    let (copies, binary) =
        (tempfile::tempdir().unwrap(), workspace::binary().canonicalize().unwrap());
    let mut command = Command::new("systemd-analyze");
    command.args(["verify", "--man=no"]);
    for entry in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/systemd")).unwrap()
    {
        let (entry, start) = (entry.unwrap(), format!("ExecStart={}", binary.display()));
        let copy = copies.path().join(entry.file_name());
        fs::write(
            &copy,
            fs::read_to_string(entry.path()).unwrap().replace("ExecStart=memleak", &start),
        )
        .unwrap();
        command.arg(copy);
    }
    assert_silent(Process::spawn(&mut command));
}
