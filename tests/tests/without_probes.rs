//! Where probes cannot load: on the host for want of privileges, and in a guest on Linux 5.10.

use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Target, eventually, workspace};

fn memleak(args: &[&str]) -> Command {
    let mut command = Memleak::command();
    if !workspace::in_guest() {
        command = Command::new("setpriv");
        command.args(["--bounding-set=-all,+sys_ptrace", "--inh-caps=-all"]);
        command.arg(Memleak::command().get_program());
    }
    command.args(args);
    command
}

fn reason() -> &'static str {
    if workspace::in_guest() { "too old" } else { "CAP_BPF" }
}

fn gateway() -> (Target, String) {
    let mut target = Program::new("sessions.cpp").named("gateway").start();
    target.ask("open 2000");
    let pid = target.pid().to_string();
    (target, pid)
}

#[test]
fn a_leak_has_its_type_rate_and_holder() {
    let (mut target, pid) = gateway();
    target.ask("creep");
    let mut memleak = Memleak::start(&mut memleak(&["-p", &pid, "--format", "json", "3600"]));
    let (before, began) = (target.ask("open 0"), std::time::Instant::now());
    let report = memleak.report_until("growing sessions", |report| {
        let groups = report["census"]["groups"].as_array().into_iter().flatten();
        groups.filter(|it| it["verdict"] == "growing").any(|it| it["type"] == "gateway::Session")
    });
    let per_second = (target.ask("open 0") - before) as f64 / began.elapsed().as_secs_f64();

    let groups = report["census"]["groups"].as_array().unwrap();
    let sessions = groups.iter().find(|group| group["type"] == "gateway::Session").unwrap();
    let stated =
        sessions["bytes_per_second"].as_f64().unwrap() / sessions["size"].as_f64().unwrap();
    // The target's own pace varies with the load on the machine.
    assert!((0.25..4.0).contains(&(stated / per_second)), "{stated} for {per_second}");
    assert_eq!(sessions["held_by"][0], "gateway::g_sessions");
    assert_eq!((&report["verdict"], &report["heap"]), (&"growing".into(), &().into()));
    assert!(report.has_note("Sites are missing") && report.has_note(reason()), "{}", *report);

    target.finish();
    assert!(memleak.last_report().running().is_empty());
}

#[test]
fn record_stores_a_census() {
    let ((_target, pid), store) = (gateway(), tempfile::tempdir().unwrap());
    let store = store.path().to_str().unwrap();
    let args = ["record", "-p", &pid, "--store", store, "--every", "2"];
    let _recorder = Process::spawn(&mut memleak(&args));
    let report = || Some(Memleak::run(&["report", store]).stdout);
    let text = eventually("a census", || report().filter(|text| text.contains("Census ")));
    assert!(text.contains("gateway::Session") && text.contains("Sites are missing"), "{text}");
}

#[test]
fn what_needs_sites_is_refused() {
    let (_target, pid) = gateway();
    for flags in [&["-t"][..], &["--fail-above", "0"], &["--mode", "all"], &["--census", "off"]] {
        let args = [&["-p", &pid], flags].concat();
        Process::spawn(&mut memleak(&args)).wait().assert_refused(reason());
    }
}
