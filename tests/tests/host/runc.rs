//! Real containers.

use std::process::Command;

use memleak_tests::{Bundle, Memleak, Process, Program, Report, Signal, children, eventually};
use rustix::process::{Pid, kill_process};
use serde_json::json;

use crate::{assert_contains, json};

const LIMIT: f64 = (512 << 20) as f64;

#[test]
fn ps_finds_a_container_and_its_command_traces_it() {
    let mut bundle = Bundle::of(Program::new("workers.c"), &["2000", "1000"]);
    bundle.config["linux"]["resources"]["memory"] = json!({ "limit": LIMIT as u64 });
    let _service = bundle.start();
    let ended = Memleak::run(&["ps", crate::ps::WATCH, "--format", "json"]);
    assert_eq!(ended.code, Some(1), "{ended:?}");
    let ranking = json(&ended.stdout);
    let mut services = ranking["services"].as_array().unwrap().iter();
    let service = services.find(|it| it["container"]["id"] == bundle.id).expect(&ended.stdout);
    crate::ps::assert_grows_at(service, 3000.0);
    let figure = |name: &str| service[name].as_f64().unwrap();
    let at_the_end = figure("bytes") + figure("seconds_to_limit") * figure("bytes_per_second");
    assert!((at_the_end / LIMIT - 1.0).abs() < 0.15, "{service}");

    let next: Vec<_> = service["next"].as_str().unwrap().split(' ').collect();
    assert_eq!(next, ["sudo", "memleak", "--container", &bundle.id]);
    let mut memleak = Memleak::trace(&[&next[2..], &["--exact"]].concat());
    let gaining = |report: &Report| {
        let processes = report["target"]["processes"].as_array().unwrap().iter();
        processes.filter(|it| it["gained_bytes"].as_i64() > Some(1 << 20)).count()
    };
    let report = memleak.report_until("both workers' gains", |report| gaining(report) == 2);
    assert!(report.heap().through("leak").bytes() > 0, "{report}");
    assert_eq!(report.running().len(), 3);
    assert_eq!(report["target"]["processes"][0]["container"]["id"], bundle.id);

    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, (*report).to_string()).unwrap();
    let text = Memleak::run(&["report", saved.path().to_str().unwrap()]).stdout;
    let each = report.running().into_iter().map(|pid| format!(" {pid} service: "));
    each.for_each(|line| assert_contains(&text, &[&line]));
    assert_contains(&text, &[&format!("Container {}", bundle.id), "Processes "]);
}

/// `kubectl debug --target` starts a container that shares the target's PIDs, and neither its files
/// nor its cgroups.
#[test]
fn from_a_container_in_the_targets_pid_namespace() {
    let mut bundle = Bundle::of(Program::new("leak.c"), &[]);
    bundle.config["linux"]["resources"]["memory"] = json!({ "limit": LIMIT as u64 });
    let mut target = bundle.start();
    let mut command = Command::new("nsenter");
    command.args(["-t", &bundle.pid().to_string(), "--pid", "unshare", "--cgroup", "--mount-proc"]);
    command.arg(Memleak::command().get_program());
    let mut nsenter = Process::spawn(command.args(["-p1", "--exact", "--format", "json", "1h"]));
    nsenter.wait_for_stderr("Attached to");
    target.ask("leak 10 100");

    let memleak = Pid::from_raw(children(nsenter.pid())[0] as i32).unwrap();
    let report = eventually("a census", || {
        kill_process(memleak, Signal::USR1).unwrap();
        Some(Report::parse(&nsenter.line())).filter(|report| !report["census"].is_null())
    });
    assert_eq!(report.heap().through("leak").through("main").totals(), (1000, 10), "{report}");
    assert_eq!(report.running(), [1]);
    assert_eq!(report["memory"]["limit"]["bytes"], LIMIT as u64, "{report}");
    assert!(report["census"]["count"].as_u64() > Some(0), "{report}");
}
