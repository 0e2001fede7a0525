//! Verdicts on real processes: in one trace, and from separate runs of `record`.

mod busy;
mod cron;
mod live;
mod redis;
mod target;

use memleak_tests::{Program, Report, Site, Target};

const JEMALLOC: &str = "libjemalloc.so.2";

fn habits() -> Program {
    Program::new("habits.c")
}

/// Starts the program with these of its habits on.
fn start(program: &Program, preload: Option<&str>, habits: &[&str]) -> Target {
    let mut target =
        Target::start(program.command().envs(preload.map(|name| ("LD_PRELOAD", name))));
    for habit in habits {
        target.ask(&format!("start {habit}"));
    }
    target
}

#[track_caller]
fn site<'a>(report: &'a Report, function: &str) -> Site<'a> {
    report.heap().through(function).only()
}

#[track_caller]
fn assert_verdict(report: &Report, function: &str, allowed: &[&str]) {
    let site = site(report, function);
    let verdict = site["verdict"].as_str().unwrap();
    assert!(allowed.contains(&verdict), "{function} is {verdict}, not {allowed:?}: {}", *site);
}

/// The site is growing at this rate, give or take a share of it.
#[track_caller]
fn assert_grows(report: &Report, function: &str, rate: f64, tolerance: f64) {
    assert_verdict(report, function, &["growing"]);
    let site = site(report, function);
    let found = site["bytes_per_second"].as_f64().unwrap();
    assert!(
        (found / rate - 1.0).abs() <= tolerance,
        "{function} does not grow by {rate}: {}",
        *site
    );
}

/// The case that defeats tracers which only count what is outstanding.
#[track_caller]
fn assert_leak_outranks_cache(report: &Report) {
    assert_grows(report, "leak", 1000.0, 0.2);
    assert_verdict(report, "cache", &["turnover"]);
    assert_verdict(report, "requests", &["stable", "turnover"]);
    assert!(site(report, "cache").totals().0 > 100 * site(report, "leak").totals().0);
    assert_eq!(report["heap"]["sites"][0]["id"], site(report, "leak")["id"], "{report}");
}
