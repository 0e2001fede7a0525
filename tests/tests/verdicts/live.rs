//! One continuous trace.

use std::thread::sleep;
use std::time::Duration;

use memleak_tests::{Memleak, Program, Report};

use crate::{
    JEMALLOC, assert_grows, assert_leak_outranks_cache, assert_verdict, habits, site, start,
};

fn is(report: &Report, function: &str, verdict: &str) -> bool {
    report.heap().through(function).iter().any(|site| site["verdict"] == verdict)
}

/// Asks for reports until `done`; in none of them may one of `bounded` be growing.
fn watch(
    memleak: &mut Memleak,
    what: &str,
    bounded: &[&str],
    done: impl Fn(&Report) -> bool,
) -> Report {
    memleak.report_until(what, |report| {
        for function in bounded {
            assert!(!is(report, function, "growing"), "{}", *site(report, function));
        }
        done(report)
    })
}

fn leak_beside_a_full_cache(preload: Option<&str>) {
    let target = start(&habits(), preload, &["leak", "cache", "requests"]);
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    // A verdict takes five seconds, and no report before then can have one.
    sleep(Duration::from_secs(5));
    let report = watch(&mut memleak, "the leak", &["cache", "requests"], |report| {
        is(report, "leak", "growing") && !is(report, "requests", "undecided")
    });
    assert_leak_outranks_cache(&report);
    let leak = site(&report, "leak");
    let free = report["memory"]["limit"]["free_bytes"].as_f64().unwrap();
    let implied =
        leak["seconds_to_limit"].as_f64().unwrap() * leak["bytes_per_second"].as_f64().unwrap();
    assert!((implied / free - 1.0).abs() < 0.01, "{}", *leak);
}

#[test]
fn a_small_leak_outranks_a_full_cache_on_glibc() {
    leak_beside_a_full_cache(None);
}

#[test]
fn a_small_leak_outranks_a_full_cache_on_jemalloc() {
    leak_beside_a_full_cache(Some(JEMALLOC));
}

/// It takes the size of every old block that is freed, which the fast path must tell too.
#[test]
fn a_full_cache_is_not_growing_under_sampling() {
    let target = start(&habits(), None, &["fill", "cache", "requests"]);
    let mut memleak = Memleak::attach(target.pid(), &["-s", "3", "--max-overhead", "off"]);
    sleep(Duration::from_secs(5));
    let report = watch(&mut memleak, "the filling cache", &["cache", "requests"], |report| {
        is(report, "fill", "growing")
    });
    let cache = site(&report, "cache");
    let (held, net) = (cache.totals().0 as f64, cache["net_bytes"].as_f64().unwrap());
    assert!(held > 1e6 && net < 0.05 * held, "{}", *cache);
}

#[test]
fn each_habit_gets_its_verdict_and_the_last_report_shows_the_peak() {
    let bounded = ["batches", "once", "wobbling_cache", "hidden_leak"];
    let running = ["batches", "wobbling_cache", "hidden_leak", "buffer", "bursts"];
    let mut target = start(&habits(), None, &running);
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    for command in ["once", "start fill", "start list"] {
        target.ask(command);
    }
    sleep(Duration::from_secs(5));
    watch(&mut memleak, "the filling cache", &bounded, |report| is(report, "fill", "growing"));

    target.ask("stop fill");
    let report = watch(&mut memleak, "that all has settled", &bounded, |report| {
        is(report, "fill", "stable")
            && ["buffer", "bursts", "list"].iter().all(|leak| is(report, leak, "growing"))
            && !is(report, "batches", "undecided")
    });
    assert_verdict(&report, "wobbling_cache", &["undecided"]);
    assert_verdict(&report, "hidden_leak", &["undecided"]);
    assert_verdict(&report, "once", &["stable"]);
    assert_grows(&report, "bursts", 130_000.0, 0.2);
    assert_grows(&report, "buffer", 1000.0, 0.2);
    assert!(site(&report, "buffer").totals().0 > 100_000_000);
    assert!(site(&report, "hidden_leak")["evidence"].as_str().unwrap().contains("size class"));

    let held = site(&report, "list").totals().0;
    target.finish();
    let last = memleak.last_report();
    let list = site(&last, "list");
    assert_eq!(list.totals(), (0, 0));
    assert!(list["peak_bytes"].as_u64().unwrap() >= held, "{}", *list);
    assert!(list["evidence"].as_str().unwrap().contains("peak"), "{}", *list);
}

#[test]
fn the_change_between_two_requested_reports_is_the_one_action() {
    let (mut target, mut memleak) = Program::new("leak.c").start_traced(&[]);
    target.ask("leak 50 100");
    memleak.report();
    target.ask("churn 1000 64");
    target.ask("leak 3 100");
    let report = memleak.report();
    let changed = report.heap().sites().filter(|site| site["delta_bytes"] != 0).only();
    assert_eq!((&changed["delta_bytes"], changed.totals().0), (&300.into(), 5300));
}

#[test]
fn two_short_intervals_decide_nothing_and_say_what_would() {
    let target = start(&habits(), None, &["leak"]);
    let ended = Memleak::run(&["-p", &target.pid().to_string(), "--format", "json", "0.5", "2"]);
    let report = Report::parse(ended.stdout.lines().nth(1).unwrap());
    assert_verdict(&report, "leak", &["undecided"]);
    assert!(site(&report, "leak")["evidence"].as_str().unwrap().contains("would decide it"));
}

#[test]
fn a_leak_grows_under_sampling_and_in_the_page_fault_view() {
    let target = start(&habits(), None, &["fill", "requests"]);
    let mut memleak =
        Memleak::attach(target.pid(), &["--mode", "heap,faults", "--sample-rate", "3"]);
    sleep(Duration::from_secs(5));
    let report = watch(&mut memleak, "growth in both views", &["requests"], |report| {
        let touched = report.view("faults").through("fill");
        is(report, "fill", "growing") && touched.iter().any(|site| site["verdict"] == "growing")
    });
    assert_grows(&report, "fill", 150_000.0, 0.35);
}
