//! Busy services that have leaked for a while, at default flags.

use std::process::Command;
use std::time::Instant;

use memleak_tests::{Memleak, PATIENCE, Program, Redis, Report, Target, workspace};
use serde_json::Value;

/// Static, so that moving its probes does not touch the libc that the other tests trace.
fn service(source: &str, variant: &str) -> Target {
    let program = Program::new(&format!("field/{source}")).flags(&["-static"]);
    Target::start(program.command().args(["7", variant]))
}

fn truth(service: &mut Target) -> Value {
    service.send("truth");
    serde_json::from_str(&service.line()).unwrap()
}

/// Waits for a growing site, and checks that it is the true one, in one finding at the true rate.
fn assert_found(service: &mut Target, pid: u32, view: &str) -> Report {
    let flags = ["-p", &pid.to_string(), "--format", "json", "3"];
    let mut memleak = Memleak::start(Memleak::command().args(flags));
    let (first, began) = (truth(service), Instant::now());
    let growing =
        |report: &Report| report.view(view).sites().filter(|it| it["verdict"] == "growing").len();
    // The first verdict comes before the rate has settled.
    let (mut report, mut in_a_row) = (memleak.next_report(), 0);
    while in_a_row < 3 {
        assert!(began.elapsed() < PATIENCE, "no site is growing: {report}");
        report = memleak.next_report();
        let has_group = report["findings"][0]["groups"][0].is_string();
        in_a_row = if has_group && !report[view].is_null() && growing(&report) > 0 {
            in_a_row + 1
        } else {
            0
        };
    }
    let (last, seconds) = (truth(service), began.elapsed().as_secs_f64());

    let [finding] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{}\n{report}", report["findings"])
    };
    let culprits = report.view(view).through(last["site"].as_str().unwrap());
    assert!(culprits.iter().any(|site| site["id"] == finding["sites"][0]), "{finding}\n{report}");
    assert_eq!(
        culprits.filter(|site| site["verdict"] == "growing").len(),
        growing(&report),
        "{report}"
    );
    let leaked = |truth: &Value| truth["leaked_bytes"].as_f64().unwrap();
    let ratio =
        finding["bytes_per_second"].as_f64().unwrap() * seconds / (leaked(&last) - leaked(&first));
    assert!((0.5..2.0).contains(&ratio), "{ratio} of the true rate: {report}");
    report
}

fn found_in(source: &str, variant: &str, view: &str) -> Report {
    let mut service = service(source, variant);
    let pid = service.pid();
    assert_found(&mut service, pid, view)
}

#[test]
fn one_session_in_ten_that_is_never_freed() {
    found_in("delayed_free.c", "leak", "heap");
}

#[test]
fn a_rare_error_path_among_blocks_that_live_long() {
    assert_eq!(found_in("gateway.c", "5000", "heap").heap()["method"], "bursts");
}

#[test]
fn a_stream_in_a_saturated_redis() {
    let (redis, mut clients) = (Redis::start(), Command::new("python3"));
    clients.arg("-B").arg(workspace::sources().join("field/redis_clients.py")).args(["7", "leak"]);
    let mut clients = Target::start(clients.env("REDIS_PORT", redis.port.to_string()));
    assert_found(&mut clients, redis.pid(), "heap");
    clients.finish();
}

#[test]
fn the_mapping_hooks_come_on_when_mappings_grow() {
    assert_eq!(found_in("mappings.c", "leak", "mmap")["findings"][0]["cause"], "mappings");
}

#[test]
fn a_server_that_forks_for_each_request_is_charged_for_its_children() {
    let service = service("forker.c", "healthy");
    let mut memleak = Memleak::attach(service.pid(), &["--max-overhead", "1%"]);
    memleak.report_until("bursts", |report| report.heap()["method"] == "bursts");
    assert!(memleak.finish().has_note("child processes that are not traced"));
}
