//! `memleak census`, and the census within a trace.

mod cores;
mod live;
mod traced;

use memleak_tests::{Memleak, Program, Report, Target};
use serde_json::Value;

const SESSIONS: u64 = 20_000;

fn gateway() -> Program {
    Program::new("sessions.cpp").named("gateway")
}

/// It has leaked before memleak starts.
fn leaked(program: &Program) -> Target {
    let mut target = program.start();
    target.ask(&format!("open {SESSIONS}"));
    target
}

#[track_caller]
fn output(args: &[&str]) -> String {
    let ended = Memleak::run(args);
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{ended:?}");
    ended.stdout
}

#[track_caller]
fn census(target: &Target, flags: &[&str]) -> Report {
    let pid = target.pid().to_string();
    Report::parse(&output(&[&["census", "-p", &pid, "--format", "json"], flags].concat()))
}

fn groups(report: &Report) -> &[Value] {
    report["census"]["groups"].as_array().expect("a census")
}

#[track_caller]
fn group<'a>(report: &'a Report, member: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = groups(report).iter().find(|group| group[member] == value);
    found.unwrap_or_else(|| panic!("no group has the {member} {value}: {}", report["census"]))
}

#[track_caller]
fn sessions(report: &Report) -> &Value {
    group(report, "type", "gateway::Session")
}
