//! The overhead budget and sampling, on a service whose leak is known.

use std::fs;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Report, Signal, Site, Target, eventually};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

const SPIKE_SIZE: u64 = 96;

/// Static, so that moving its probes does not touch the libc that the other tests trace.
fn service() -> Target {
    Program::new("service.c").flags(&["-static"]).start()
}

/// Too busy for anything but bursts, though it uses little CPU itself.
fn busy(mut service: Target) -> Target {
    service.ask("serve 1 100000 0");
    service
}

fn interval(site: Site, field: &str) -> std::ops::RangeInclusive<f64> {
    let bound = |end| site[format!("{field}_{end}")].as_f64().expect("an estimate has bounds");
    bound("low")..=bound("high")
}

fn in_bursts(memleak: &mut Memleak) -> Report {
    memleak.report_until("bursts", |report| report.heap()["method"] == "bursts")
}

/// How many links `pid` holds.
fn links(pid: u32) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    infos.filter(|info| info.contains("link_type:\tu") || info.contains("link_type:\tperf")).count()
}

#[test]
fn a_spike_in_a_quiet_service_is_exact() {
    let mut service = service();
    let mut memleak = Memleak::attach(service.pid(), &[]);
    service.ask("spike 50000");
    let report = memleak.finish();
    let heap = report.heap();
    assert_eq!(heap.through("spike").totals(), (50_000 * SPIKE_SIZE, 50_000), "{report}");
    assert!(heap["exact"] == true && heap["method"] == "every-call" && heap["coverage"] == 1.0);
    assert!(heap["cost"]["budget"] == 0.03 && heap["cost"]["overhead"].as_f64() > Some(0.0));
}

#[test]
fn sampling_scales_the_totals_up_and_marks_them() {
    for sampling in [["-s", "20"], ["--sample-bytes", "1920"]] {
        let mut service = service();
        let flags = [["--max-overhead", "off"], sampling].concat();
        let mut memleak = Memleak::attach(service.pid(), &flags);
        service.ask("spike 100000");
        let report = memleak.finish();
        let (heap, truth) = (report.heap(), (100_000 * SPIKE_SIZE) as f64);
        let site = heap.through("spike").only();
        // 5,000 draws: the interval is 3% either way, and 8% is over five deviations.
        let (stated, bounds) = (site.totals().0 as f64, interval(site, "bytes"));
        assert!((stated / truth - 1.0).abs() < 0.08, "{report}");
        assert!((0.04..0.07).contains(&((bounds.end() - bounds.start()) / stated)), "{bounds:?}");
        assert!(heap["exact"] == false && heap["method"] == "sampled");
        assert!((0.04..0.06).contains(&heap["coverage"].as_f64().unwrap()), "{report}");
    }
}

#[test]
fn bursts_find_the_leak_and_not_the_cache_or_the_churn() {
    let mut service = service();
    service.ask("cache 200000");
    service.ask("leak 1 1000");
    let service = busy(service);
    let mut memleak = Memleak::attach(service.pid(), &["--max-overhead", "10%"]);
    // A service that was still starting looked calm, and its first calls were traced as a spike.
    let first = in_bursts(&mut memleak);
    let report = memleak.report_until("the leak to be found", |report| {
        report.heap().through("leak").iter().any(|site| site["verdict"] == "growing")
    });
    let heap = report.heap();
    assert!(heap["exact"] == false && heap["method"] == "bursts", "{report}");
    assert!(heap["coverage"].as_f64() < Some(0.9), "{report}");
    let [(spent_before, before), (spent, seconds)] = [&first, &report].map(|report| {
        let seconds = report["window"]["seconds"].as_f64().unwrap();
        (report.heap()["cost"]["overhead"].as_f64().unwrap() * seconds, seconds)
    });
    assert!(spent - spent_before < 0.12 * (seconds - before), "{spent_before} s, then {spent} s");
    assert_eq!(heap.sites().filter(|site| site["verdict"] == "growing").len(), 1, "{report}");
    assert!(heap.sites()[0].names().contains(&"leak"), "{report}");
    let rate = heap.sites()[0]["bytes_per_second"].as_f64().unwrap();
    assert!((0.4..2.5).contains(&(rate / 100_000.0)), "{report}");
}

fn returns_to_every_call(link: &str) {
    let mut service = busy(service());
    let mut memleak = Memleak::attach(
        service.pid(),
        &["--link", link, "-a", "--max-overhead", "10%", "--census", "off"],
    );
    in_bursts(&mut memleak);
    service.ask("rate -1");
    // Bursts would see only some of the spikes.
    let recorded = |report: &Report| -> usize {
        let spikes = report.heap().through("spike");
        spikes.iter().map(|site| site["blocks"].as_array().map_or(0, Vec::len)).sum()
    };
    let (mut seen, mut in_a_row) = (0, 0);
    let report = memleak.report_until("spikes to be seen whole", |report| {
        let before = std::mem::replace(&mut seen, recorded(report));
        in_a_row = if seen == before + 10 { in_a_row + 1 } else { 0 };
        service.ask("spike 10");
        in_a_row == 6
    });
    assert!(report.heap()["exact"] == false && report.heap()["method"] == "bursts", "{report}");
}

#[test]
fn it_returns_to_every_call_when_the_load_falls_with_each_kind_of_link() {
    std::thread::scope(|scope| {
        for link in ["session", "multi", "perf"] {
            scope.spawn(move || returns_to_every_call(link));
        }
    });
}

#[test]
fn a_budget_too_small_for_bursts_switches_no_other_view_on() {
    let service = busy(service());
    let mut memleak = Memleak::attach(service.pid(), &["--max-overhead", "0.001%"]);
    memleak.report_until("tracing to stop", |report| report.heap()["method"] != "every-call");
    let report = memleak.finish();
    assert!(report.heap()["method"] == "bursts" && report["faults"].is_null(), "{report}");
}

#[test]
fn probes_that_cannot_be_put_back_are_reported() {
    let service = busy(service());
    let mut memleak =
        Memleak::attach(service.pid(), &["-v", "--max-overhead", "10%", "--census", "off"]);
    in_bursts(&mut memleak);
    // A link is a descriptor.
    let pid = Pid::from_raw(memleak.pid().cast_signed());
    let limit = Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) };
    let before = prlimit(pid, Resource::Nofile, limit).unwrap();
    memleak.wait_for_stderr("cannot probe");
    prlimit(pid, Resource::Nofile, before).unwrap();
    let report = memleak.report();
    assert!(report.has_note("its probes were not put back"), "{report}");
}

#[test]
fn ctrl_z_takes_the_probes_out_first() {
    let mut service = service();
    let mut memleak = Memleak::attach(service.pid(), &[]);
    let (pid, attached) = (memleak.pid(), links(memleak.pid()));
    memleak.suspend();
    assert!(links(pid) < attached, "{attached} links are still there");
    service.ask("spike 1000");
    memleak.signal(Signal::CONT);
    let report = memleak.report_until("tracing to resume", |report| {
        service.ask("spike 1");
        report.heap().through("spike").bytes() > 0
    });
    assert!(report.heap().through("spike").totals().1 < 1000, "{report}");
    assert_eq!(report.heap()["exact"], false, "calls went unseen");
}

#[test]
fn sigstop_does_not_last_while_the_probes_are_in() {
    let service = service();
    let mut memleak = Memleak::attach(service.pid(), &[]);
    memleak.signal(Signal::STOP);
    assert_eq!(memleak.report().heap()["exact"], true);
}

#[test]
fn the_probes_still_come_and_go_while_the_output_is_blocked() {
    let service = busy(service());
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" 1<>"$0""#]).arg(pipe).arg(Memleak::command().get_program());
    let memleak = Process::spawn(command.args([
        "-p",
        &service.pid().to_string(),
        "--format",
        "json",
        "0.01",
    ]));
    let pid = memleak.pid();
    eventually("the pipe to fill", || {
        fs::read_to_string(format!("/proc/{pid}/wchan")).ok()?.contains("pipe_write").then_some(())
    });
    for _ in 0..4 {
        let before = links(pid);
        eventually("the probes to move", || (links(pid) != before).then_some(()));
    }
}

#[test]
fn a_bad_budget_is_refused_in_one_line() {
    for (flags, fix) in [
        (&["--max-overhead", "0"][..], "such as 3%"),
        (&["--max-overhead", "lots"], "such as 3%"),
        (&["--max-overhead", "250%"], "such as 3%"),
        (&["--sample-bytes", "0"], "from 1 byte"),
        (&["--sample-bytes", "8G"], "from 1 byte"),
        (&["-s", "10", "--sample-bytes", "1K"], "cannot be used with"),
        (&["-s", "10", "--exact"], "cannot be used with"),
    ] {
        let ended = Memleak::run(&[&["-p", &std::process::id().to_string()], flags].concat());
        assert!(ended.code == Some(2) && ended.stderr.contains(fix), "{flags:?}: {}", ended.stderr);
    }
}
