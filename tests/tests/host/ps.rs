//! `memleak ps`, in a PID namespace where it sees only what the test started.

use std::process::Command;

use memleak_tests::{Memleak, Process, Signal, eventually};
use serde_json::Value;

use crate::{assert_contains, json, on_a_host};

/// Long enough that a target which is held up for a second or two still climbs.
pub const WATCH: &str = "10";

#[track_caller]
pub fn assert_grows_at(entry: &Value, kibibytes: f64) {
    let rate = entry["bytes_per_second"].as_f64().unwrap() / 1024.0;
    assert!(entry["verdict"] == "growing" && (rate / kibibytes - 1.0).abs() < 0.3, "{entry}");
}

#[test]
fn growing_services_are_ranked_with_their_workers() {
    let ended = on_a_host(&format!(
        r#"start "$api" 4000 0 2000
        for pid in $! $(pgrep -P $!); do place /system.slice/api.service $pid; done
        start "$creeping" memfds; place /user.slice/session-4.scope $!
        start "$creeping" idle; place / $!
        "$memleak" ps {WATCH} >text & text=$!
        "$memleak" ps {WATCH} --format json || echo $?
        wait $text || echo $?
        cat text"#
    ));
    let lines: Vec<_> = ended.stdout.lines().collect();
    let (ranking, text) = (json(lines[0]), lines[3..].join("\n"));
    assert_eq!(lines[1..3], ["1", "1"], "{ended:?}");
    assert!(ranking["format"] == "memleak" && ranking["version"] == 1 && ranking["kind"] == "ps");

    let processes = ranking["processes"].as_array().unwrap();
    let (api, memfds) = (&ranking["services"][0], &ranking["services"][1]);
    assert_grows_at(api, 6000.0);
    assert_eq!(api["next"], "sudo memleak --unit api.service");
    assert_eq!(api["pids"].as_array().unwrap().len(), 4, "{api}");
    assert_grows_at(&processes[0], 4000.0);
    assert_grows_at(&processes[1], 2000.0);
    for level in &processes[2..4] {
        assert!(level["name"] == "api" && level["verdict"] != "growing", "{level}");
        assert!(level["unit"] == "api.service" && level["container"].is_null(), "{level}");
    }
    assert_grows_at(memfds, 1280.0);
    assert_eq!(memfds["next"], format!("sudo memleak -p {}", processes[4]["pid"]));
    let idle = processes.iter().find(|it| it["name"] == "creeping" && it["unit"].is_null());
    assert_eq!(idle.unwrap()["verdict"], "clear", "{ranking}");

    assert!(text.contains("Verdict   api is growing at +"), "{text}");
    assert!(text.contains("Next      sudo memleak --unit api.service"), "{text}");
    let row = |pid: &Value| text.lines().find(|it| it.trim().starts_with(&format!("{pid} ")));
    assert!(row(&processes[1]["pid"]).unwrap().contains("growing"), "{text}");
    assert!(row(&processes[4]["pid"]).unwrap().ends_with("session-4.scope"), "{text}");
}

#[test]
fn a_quiet_host_is_no_finding_and_needs_no_root() {
    let ended = on_a_host(
        r#"start "$creeping" idle; cp "$memleak" .; chmod a+rx . memleak
        setpriv --reuid 65534 --regid 65534 --clear-groups ./memleak ps 5"#,
    );
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert_contains(
        &ended.stdout,
        &["Watched 2 processes", "creeping", "clear", "its own PID namespace"],
    );
    assert!(!ended.stdout.contains("is growing"), "{}", ended.stdout);
}

#[test]
fn an_interrupt_ends_the_watch_with_a_report() {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.arg(Memleak::command().get_program()).args(["ps", "1h", "--format", "json"]);
    let mut unshare = Process::spawn(&mut command);
    let memleak = eventually("memleak to take over SIGINT", || {
        let pid = memleak_tests::children(unshare.pid()).pop()? as i32;
        let status = procfs::process::Process::new(pid).ok()?.status().ok()?;
        (status.name != "unshare" && status.sigcgt & 1 << (libc::SIGINT - 1) != 0).then_some(pid)
    });
    let memleak = rustix::process::Pid::from_raw(memleak).unwrap();
    rustix::process::kill_process(memleak, Signal::INT).unwrap();
    let ended = unshare.wait();
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert!(json(&ended.stdout)["window"]["seconds"].as_f64().unwrap() < 3600.0);
}

#[test]
fn a_bare_memleak_points_to_it_and_bad_input_is_refused() {
    Memleak::run(&[]).assert_refused("memleak ps");
    Memleak::run(&["ps", "1"]).assert_refused("5 s or more");
    Memleak::run(&["ps", "--format", "html"]).assert_refused("text, json");
    Memleak::run(&["ps", "--output", "/no/such/folder/ps.json"]).assert_refused("cannot write");
}
