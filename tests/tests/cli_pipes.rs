//! A reader that goes away, as `head` does, changes no exit status.

use std::io::Write;
use std::process::Command;

use flate2::read::GzDecoder;
use memleak_tests::{Memleak, Process, Program, Target};
use serde_json::{Value, json};

/// Starts memleak with a pipe for stdout whose reader has already gone.
fn unread(args: &[&str]) -> Process {
    let script = r#"mkfifo "$0/pipe"; exec 3<>"$0/pipe" >"$0/pipe" 3<&-; rm -r "$0"; exec "$@""#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).arg(tempfile::tempdir().unwrap().keep());
    Process::spawn(shell.arg(Memleak::command().get_program()).args(args))
}

#[track_caller]
fn assert_status(mut memleak: Process, status: i32) {
    let ended = memleak.wait();
    assert!(ended.code == Some(status) && !ended.stderr.contains("pipe"), "{ended:?}");
}

fn attached(target: &Target, args: &[&str]) -> Process {
    let mut memleak = unread(&[args, &["-p", &target.pid().to_string()]].concat());
    memleak.wait_for_stderr("Attached to");
    memleak
}

#[test]
fn a_limit_that_is_passed_still_gives_1() {
    for flags in [&["1h"][..], &["1h", "-t"], &["1h", "2", "-t"]] {
        let mut target = Program::new("leak.c").start();
        let memleak = attached(&target, &[flags, &["--exact", "--fail-above", "0"]].concat());
        target.ask("leak 10 100");
        target.finish();
        assert_status(memleak, 1);
    }
}

#[test]
fn a_command_is_judged_by_its_last_report_though_the_first_was_not_read() {
    // Its own output must not go down the closed pipe.
    let command = Program::new("leak.c").build();
    let flags = ["--fail-above", "0", "--format", "json", "0.01"];
    let mut memleak = unread(&[&["-c", command.to_str().unwrap()], &flags[..]].concat());
    memleak.wait_for_stderr("ready");
    // Lets reports that hold nothing come first. The status must be the same if none does.
    std::thread::sleep(std::time::Duration::from_millis(300));
    memleak.send("leak 10 100");
    memleak.close_stdin();
    assert_status(memleak, 1);
}

#[test]
fn a_trend_that_finds_growth_still_gives_1() {
    let fixture = GzDecoder::new(&include_bytes!("../fixtures/snapshot-v1.json.gz")[..]);
    let mut window: Value = serde_json::from_reader(fixture).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    for minute in 10..20 {
        window["run_id"] = json!(minute.to_string());
        window["window"]["start"] = json!(format!("2040-01-01T00:{minute}:00.000Z"));
        writeln!(file, "{window}").unwrap();
    }
    let snapshot = file.path().to_str().unwrap();
    assert_eq!(Memleak::run(&["trend", snapshot]).code, Some(1));
    assert_status(unread(&["trend", snapshot]), 1);
    assert_status(unread(&["report", snapshot]), 0);
}

#[test]
fn a_failed_check_of_doctors_still_gives_2() {
    let target = Program::new("leak.c").start();
    let doctor = ["doctor", "-p", &target.pid().to_string()];
    assert_status(unread(&[&doctor[..], &["-S", "absent_"]].concat()), 2);
    assert_status(unread(&doctor), 0);
}

#[test]
fn commands_that_would_go_on_end_quietly() {
    let mut target = Program::new("leak.c").start();
    assert_status(attached(&target, &["record", "-v", "--every", "0.1", "--format", "json"]), 0);
    let catch = attached(&target, &["catch", "--size", "100"]);
    target.ask("leak 1 100");
    assert_status(catch, 0);
}
