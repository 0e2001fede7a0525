//! `memleak record`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program, Signal, eventually, workspace};

use crate::{files, json, snapshots, text};

const NOBODY: u32 = 65534;

fn record(store: &Path, pid: u32, flags: &[&str]) -> Command {
    let mut command = Memleak::command();
    command.args(["record", "-p", &pid.to_string(), "--store", text(store)]).args(flags);
    command
}

fn record_briefly(store: &Path, pid: u32, flags: &[&str]) -> Ended {
    Process::spawn(record(store, pid, flags).args(["--duration", "0.05"])).wait()
}

#[test]
fn a_run_is_silent_and_leaves_one_snapshot_private_to_the_stores_owner() {
    let (home, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    let store = home.path().join("new/store");
    let ended = record_briefly(&store, target.pid(), &[]);
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (Some(0), "", ""));

    let [file] = &files(&store)[..] else { panic!("{:?}", files(&store)) };
    for path in file.ancestors().take_while(|path| *path != home.path()) {
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.mode() & 0o077, metadata.uid()), (0, NOBODY), "{path:?}");
    }
    assert_eq!(json(&["report", text(&store)]).running(), [target.pid()]);

    // The binary is opened first, since the user may not be able to reach its directory.
    let as_user =
        r#"exec setpriv --reuid "$1" --regid "$1" --clear-groups /dev/fd/3 trend "$2" 3<"$0""#;
    let trend = |user: u32| {
        let mut command = Command::new("sh");
        Process::spawn(
            command
                .args(["-c", as_user])
                .arg(workspace::binary())
                .arg(user.to_string())
                .arg(&store),
        )
        .wait()
    };
    assert_eq!(trend(NOBODY).code, Some(0));
    trend(NOBODY - 1).assert_refused("private");
}

#[test]
fn a_second_run_on_one_target_stays_away_until_the_first_has_ended() {
    let (stores, target) =
        ([(); 2].map(|()| tempfile::tempdir().unwrap()), Program::new("leak.c").start());
    let mut first = Memleak::start(&mut record(stores[0].path(), target.pid(), &["-v"]));
    record_briefly(stores[1].path(), target.pid(), &[]).assert_refused("already tracing");
    first.signal(Signal::KILL);
    first.wait();
    assert!(files(stores[0].path()).is_empty());
    assert_eq!(record_briefly(stores[1].path(), target.pid(), &[]).code, Some(0));
}

#[test]
fn every_stays_attached_and_follows_a_restart_but_not_a_sibling() {
    let (store, program) = (tempfile::tempdir().unwrap(), Program::new("leak.c"));
    // The argument tells this test's processes from those of the others.
    let start = || memleak_tests::Target::start(program.command().arg(store.path()));
    let (mut first, _sibling) = (start(), start());
    let mut memleak = Memleak::start(&mut record(
        store.path(),
        first.pid(),
        &["--exact", "-v", "--every", "0.3"],
    ));
    first.ask("leak 7 100");
    memleak.wait_for_stderr("Wrote");
    memleak.wait_for_stderr("Wrote");
    first.finish();
    memleak.wait_for_stderr("Waiting");

    let mut second = start();
    assert!(memleak.wait_for_stderr("Attached to").contains(&format!("pid {}", second.pid())));
    second.ask("leak 2 100");
    memleak.signal(Signal::TERM);
    assert_eq!(memleak.wait().code, Some(0));

    let reports: Vec<_> =
        snapshots(store.path()).iter().map(|path| json(&["report", text(path)])).collect();
    let runs: Vec<_> = reports.chunk_by(|a, b| a["run_id"] == b["run_id"]).collect();
    let leaked = runs.iter().map(|run| run.last().unwrap().heap().through("leak").bytes());
    assert_eq!(leaked.collect::<Vec<_>>(), [700, 200]);
    assert!(runs[0].len() >= 3);
    let trend = Memleak::run(&["trend", text(store.path())]).stdout;
    assert!(
        trend.contains("restarted") && trend.contains(&format!("PID {}", second.pid())),
        "{trend}"
    );
}

#[test]
fn every_waits_for_a_service_that_has_not_started_and_can_rest_between_windows() {
    let directory = tempfile::tempdir().unwrap();
    let (store, pidfile) = (directory.path().join("store"), directory.path().join("pid"));
    let mut command = Memleak::command();
    command.args(["record", "--pidfile", text(&pidfile), "--store", text(&store)]);
    let mut memleak = Process::spawn(command.args(["--duration", "0.05", "--every", "0.5"]));
    memleak.wait_for_stderr("waiting");
    let target = Program::new("leak.c").start();
    fs::write(&pidfile, target.pid().to_string()).unwrap();
    let stored =
        eventually("two windows", || Some(snapshots(&store)).filter(|found| found.len() >= 2));
    let [first, second] = [0, 1].map(|place| json(&["report", text(&stored[place])]));
    assert_ne!(first["run_id"], second["run_id"]);
}

#[test]
fn keep_deletes_only_this_services_old_snapshots() {
    let (store, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    for label in ["api", "db"] {
        record_briefly(store.path(), target.pid(), &["--label", label]);
    }
    let [old, other] = snapshots(store.path()).try_into().unwrap();
    let saved = old.with_file_name("incident.json.gz");
    fs::copy(&old, &saved).unwrap();
    record_briefly(store.path(), target.pid(), &["--label", "api", "--keep", "10ms"]);
    assert_eq!([&old, &other, &saved].map(|path| path.exists()), [false, true, true]);
    assert_eq!(files(store.path()).len(), 3);

    let trends = Memleak::run(&["trend", text(store.path()), "--format", "json"]).stdout;
    let mut names: Vec<_> = trends
        .lines()
        .map(|line| memleak_tests::Report::parse(line)["target"]["name"].to_string())
        .collect();
    names.sort();
    assert_eq!(names, ["\"api\"", "\"db\""]);
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_store_as_it_was() {
    let (store, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    let script = r#"
        mount -t tmpfs -o size=64k none "$1" || exit 9
        record() { "$0" record -p "$2" --store "$1" --duration 0.05; }
        list() { find "$1" -type f ! -name filler -exec cksum {} +; }
        record "$@" && before=$(list "$1")
        cat /dev/zero >"$1/filler" 2>/dev/null
        record "$@"; status=$?
        test -n "$before" && test "$before" = "$(list "$1")" && exit $status"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(workspace::binary()).arg(store.path());
    Process::spawn(command.arg(target.pid().to_string())).wait().assert_refused("No space left");
}

#[test]
fn a_terminal_is_shown_progress() {
    let (store, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    let mut command = Command::new("script");
    command.args([
        "-qec",
        r#""$BINARY" record -p "$PID" --store "$STORE" --duration 0.6"#,
        "/dev/null",
    ]);
    command.env("BINARY", workspace::binary()).env("PID", target.pid().to_string());
    let shown =
        Process::spawn(command.env("STORE", store.path()).env("TERM", "xterm")).wait().stdout;
    assert!(
        ["Attached to", "Recording [", "Wrote "].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
}

#[test]
fn what_cannot_work_is_refused_before_any_tracing() {
    let (directory, target) = (tempfile::tempdir().unwrap(), Program::new("leak.c").start());
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    Process::spawn(&mut record(&file, target.pid(), &[]))
        .wait()
        .assert_refused("cannot write to the store");
    Memleak::run(&["record", "-p", &target.pid().to_string()]).assert_refused("--store");
    record_briefly(directory.path(), target.pid(), &["--keep", "0"]).assert_refused("above zero");
    record_briefly(directory.path(), 4_194_304, &["--every", "1"]).assert_refused("no process");
}

#[test]
fn flags_that_only_shape_a_report_print_none_beside_a_store() {
    let (target, store) = (Program::new("leak.c").start(), tempfile::tempdir().unwrap());
    let record = ["record", "-p", &target.pid().to_string(), "--duration", "0.1"];
    let stdout = |flags: &[&str]| {
        let ended = Memleak::run(&[&record[..], &["--store", text(store.path())], flags].concat());
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{flags:?}");
        ended.stdout
    };
    assert_eq!(stdout(&["--sizes", "-T", "3", "--sort", "size"]), "");
    assert_eq!(snapshots(store.path()).len(), 1);
    assert!(stdout(&["--format", "text"]).contains("stacks with outstanding allocations"));
}
