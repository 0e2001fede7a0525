//! Totals and stacks stay exact when threads race each other, the attach and the reports.

use memleak_tests::workspace::in_guest;
use memleak_tests::{Memleak, Program, Report, Target};

const THREADS: u64 = 30;
/// `SLOTS` in threads.c: how many blocks the threads hold between their rounds.
const SLOTS: u64 = 64;

/// With one arena and no thread caches, a freed address goes straight to another thread.
fn start_contended() -> Target {
    let tunables = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0";
    Target::start(Program::new("threads.c").command().env("GLIBC_TUNABLES", tunables))
}

#[track_caller]
fn assert_balanced(report: &Report) {
    let heap = report.heap();
    assert_eq!(heap.through("balance").totals(), (0, 0), "{report}");
    assert_eq!(["blocks", "stacks", "frees"].map(|what| heap.dropped(what)), [0; 3], "{report}");
}

#[test]
fn new_threads_lose_no_block() {
    let each: u64 = if in_guest() { 2000 } else { 100_000 };
    let (mut target, mut memleak) = Program::new("threads.c").start_traced(&[]);
    target.ask(&format!("leak 2 {each}"));
    let report = memleak.report();
    let site = report.heap().through("leaking_thread").only();
    assert_eq!(site.totals(), (2 * each * 16, 2 * each), "{report}");
    assert!(!site.truncated(), "{site}");
}

#[test]
fn thirty_threads_balance_one_site_exactly() {
    let rounds = if in_guest() { 100 } else { 5000 };
    let mut target = start_contended();
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask(&format!("balance {THREADS} {rounds}"));
    let report = memleak.report();
    assert_balanced(&report);
    let sites = report.heap().through("balance");
    assert_eq!(sites.len(), 2, "one for malloc and one for realloc\n{report}");
    assert_eq!(sites.sum("allocated_count"), 2 * THREADS * rounds);
}

/// Most frees then take the fast path, and none of a recorded block may.
#[test]
fn thirty_threads_balance_under_sampling() {
    let rounds = if in_guest() { 200 } else { 3000 };
    let mut target = start_contended();
    let mut memleak = Memleak::attach(target.pid(), &["-s", "4", "--max-overhead", "off"]);
    target.ask(&format!("balance {THREADS} {rounds}"));
    let report = memleak.report();
    assert_balanced(&report);
    let stated = report.heap().through("balance").sum("allocated_count") as f64;
    assert!((stated / (2 * THREADS * rounds) as f64 - 1.0).abs() < 0.1, "{report}");
}

/// Each thread has its own depth, so a probe that is preempted and then finds another thread's
/// frames in its scratch space makes a stack that should not exist.
#[test]
fn thirty_threads_keep_their_stacks_apart() {
    let rounds = if in_guest() { 200 } else { 2000 };
    let mut target = start_contended();
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask(&format!("balance {THREADS} {rounds} 1"));
    let report = memleak.report();
    assert_balanced(&report);

    let mut depths = Vec::new();
    for site in report.heap().sites().filter(|site| !site.names().contains(&"main")).iter() {
        let names = site.names();
        let depth = names.iter().filter(|&&name| name == "nest").count();
        let expected = [vec!["balance"], vec!["nest"; depth], vec!["balancing_thread"]].concat();
        assert!(names.starts_with(&expected) && !site.truncated(), "{site}");
        assert_eq!(site["allocated_count"], rounds, "{site}");
        depths.push(depth as u64);
    }
    depths.sort_unstable();
    assert_eq!(depths, (1..=THREADS).flat_map(|depth| [depth; 2]).collect::<Vec<_>>());
}

#[test]
fn churn_during_the_attach_and_the_reports_is_no_leak() {
    let threads = 2;
    let mut target = start_contended();
    for _ in 0..if in_guest() { 1 } else { 3 } {
        target.ask(&format!("churn {threads}"));
        let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
        memleak.report_until("the churn", |report| !report.heap().through("balance").is_empty());
        for _ in 0..5 {
            let report = memleak.report();
            // Besides the slots, a thread holds at most one block of each of the two sites.
            assert!(report.heap().totals().1 <= SLOTS + 2 * threads, "{report}");
        }
        target.ask("stop");
        assert_balanced(&memleak.finish());
    }
}
