//! The verdict on the target as a whole, at default flags.

use std::process::Command;

use memleak_tests::{Memleak, Program, Report, Target, workspace};

use crate::cron::Store;

const KIB: f64 = 1024.0;

fn creeping(mode: &str) -> Target {
    Target::start(Program::new("creeping.c").command().arg(mode))
}

/// The one report of a trace of this length.
fn trace(target: &Target, seconds: &str, flags: &[&str]) -> Report {
    let pid = target.pid().to_string();
    let ended = Memleak::run(&[&["-p", &pid, "--format", "json", seconds, "1"], flags].concat());
    assert_eq!(ended.code, Some(0), "{ended:?}");
    Report::parse(&ended.stdout)
}

fn shown(report: &Report, format: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, (**report).to_string()).unwrap();
    Memleak::run(&["report", file.path().to_str().unwrap(), "--format", format]).stdout
}

#[track_caller]
fn assert_grows(report: &Report, rate: f64) {
    assert_eq!(report["verdict"], "growing", "{report}{}", report["memory"]);
    let found = report["bytes_per_second"].as_f64().unwrap();
    assert!((found / rate - 1.0).abs() < 0.3, "not at {rate}: {report}");
    let free = report["memory"]["limit"]["free_bytes"].as_f64().unwrap();
    let implied = report["seconds_to_limit"].as_f64().unwrap() * found;
    assert!((implied / free - 1.0).abs() < 0.01, "{report}");
}

#[test]
fn memory_that_climbs_between_bursts_is_growing_and_the_suspects_are_listed() {
    let target = creeping("sessions");
    std::thread::sleep(std::time::Duration::from_secs(1));
    let report = trace(&target, "10", &[]);
    assert_eq!(report["heap"]["method"], "bursts", "{report}");
    assert_grows(&report, 640.0 * KIB);

    let text = shown(&report, "text");
    assert!(text.lines().nth(2).unwrap().starts_with("  Verdict   growing at +"), "{text}");
    assert!(text.contains("\t\tsessions") && !text.contains("no site is growing"), "{text}");
    let metrics = shown(&report, "prometheus");
    let line = r#"memleak_target_verdict{target="creeping",verdict="growing"} 1"#;
    assert!(metrics.contains(line) && metrics.contains("target_time_to_limit"), "{metrics}");
}

#[test]
fn level_memory_is_clear_when_every_call_was_seen_and_says_what_could_be_missed() {
    let report = trace(&creeping("idle"), "6", &[]);
    assert_eq!(report["verdict"], "clear", "{report}");
    assert!(shown(&report, "text").contains("a leak slower than"));
}

#[test]
fn level_memory_is_undecided_when_few_calls_were_seen_and_says_what_all_would_cost() {
    let report = trace(&creeping("busy"), "8", &["--census", "off"]);
    assert_eq!(report["verdict"], "undecided", "{report}");
    assert!(report["evidence"].as_str().unwrap().contains("would cost about"), "{report}");
    assert!(report["heap"]["cost"]["every_call_overhead"].as_f64().unwrap() > 0.03);
}

#[test]
fn memfds_that_are_never_closed_are_growing() {
    let report = trace(&creeping("memfds"), "7", &[]);
    assert_grows(&report, 1280.0 * KIB);
    let explanation = report["memory"]["explanation"].as_str().unwrap();
    assert!(explanation.contains("more descriptors"), "{explanation}");
}

#[test]
fn a_buffer_that_fills_is_growing_and_the_target_is_not_idle() {
    let report = trace(&creeping("buffer"), "7", &[]);
    assert_grows(&report, 400.0 * KIB);
    assert!(!report.has_note("idle"), "{report}");
}

#[test]
fn a_python_dictionary_is_growing_in_a_trace_and_from_cron() {
    let script = workspace::sources().join("visitors.py");
    let target = Target::start(Command::new("/usr/bin/python3").arg(script));
    assert_eq!(trace(&target, "10", &[])["verdict"], "growing");

    let store = Store::new();
    store.record_with(&target, 4, &["--duration", "1.5"]);
    let mail = |min_rate| {
        let ended = Memleak::run(&[
            "trend",
            store.path(),
            "--since",
            "24h",
            "--min-rate",
            min_rate,
            "--quiet",
        ]);
        (ended.code, ended.stdout.contains("Verdict   growing"), ended.stdout.is_empty())
    };
    assert_eq!([mail("1M/d"), mail("10M")], [(Some(1), true, false), (Some(0), false, true)]);
}

#[test]
fn address_space_does_not_count_towards_the_limit_or_twice() {
    let report = trace(&creeping("threads"), "7", &["--mode", "all"]);
    assert_eq!(report["verdict"], "growing", "{report}");
    assert!(report["bytes_per_second"].as_f64().unwrap() < 1e6, "{report}");
    let (mmap, free) = (report.view("mmap"), &report["memory"]["limit"]["free_bytes"]);
    for site in mmap.sites().iter() {
        let seconds = site["seconds_to_limit"].as_f64().unwrap_or(f64::MAX);
        assert!(seconds > free.as_f64().unwrap() / 1e6, "{}", **site);
    }
    let allocated = mmap["allocated_bytes"].as_f64().unwrap();
    assert!(allocated < 1.1 * mmap.totals().0 as f64, "{allocated}: {report}");
}

#[test]
fn a_forking_server_has_the_memory_of_its_live_processes() {
    let report = trace(&creeping("forks"), "3", &["-f"]);
    assert!(report["target"]["processes"].as_array().unwrap().len() > 5, "{report}");
    let anonymous = report["memory"]["end"]["anonymous_bytes"].as_u64().unwrap();
    assert!((4 << 20..12 << 20).contains(&anonymous), "{anonymous}");
}

#[test]
fn the_site_that_makes_the_allocator_grow_is_not_the_leak() {
    let report = trace(&creeping("neighbours"), "7", &["--mode", "all", "--exact"]);
    assert_eq!(report.heap().through("culprit").only()["verdict"], "growing", "{report}");
    for view in ["brk", "faults"] {
        let sites = report.view(view).through("innocent");
        assert!(sites.iter().any(|site| site["pattern"] == "arena"), "{report}");
        assert!(sites.iter().all(|site| site["verdict"] != "growing"), "{report}");
    }
}

#[test]
fn an_estimated_heap_fits_into_the_process() {
    let report = trace(&creeping("spike"), "4", &[]);
    let anonymous = report["memory"]["end"]["anonymous_bytes"].as_u64().unwrap();
    assert!(report.heap().totals().0 <= anonymous, "{anonymous}: {report}");
}

#[test]
fn a_snapshot_of_the_last_release_gets_a_verdict() {
    let fixture = workspace::sources().with_file_name("fixtures/snapshot-v1-buffer.json.gz");
    let ended = Memleak::run(&["report", fixture.to_str().unwrap(), "--format", "json"]);
    assert_grows(&Report::parse(&ended.stdout), 400.0 * KIB);
}
