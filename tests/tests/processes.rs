//! Tracing keeps up with forks, execs and exits.

use memleak_tests::{Memleak, Program, Report, Signal, Target, eventually};

/// The size of the blocks that are leaked until tracing resumes; the real leaks use others.
const FEELER: u64 = 7;

fn program() -> Program {
    Program::new("lifecycle.c")
}

fn fork(master: &mut Target) -> u32 {
    master.ask("fork") as u32
}

/// Waits out the gap after a fork or an exec. `route` leads a command to the process in question.
fn wait_until_traced(target: &mut Target, memleak: &mut Memleak, route: &str) {
    let seen = |report: &Report| report.heap().through("hold").sum("allocated_count");
    let before = seen(&memleak.report());
    memleak.report_until("a block of the new process", |report| {
        let traced = seen(report) > before;
        if !traced {
            target.ask(&format!("{route}hold {FEELER}"));
            target.ask(&format!("{route}free"));
        }
        traced
    });
}

fn leaked(memleak: &mut Memleak) -> (u64, u64) {
    memleak.report().heap().through("leak").totals()
}

#[test]
fn tracing_goes_on_when_the_main_thread_ends() {
    let (mut target, mut memleak) = program().start_traced(&[]);
    target.ask("leak 10 100");
    target.ask("end_main_thread");
    wait_until_traced(&mut target, &mut memleak, "");
    target.ask("leak 5 100");
    let report = memleak.report();
    assert_eq!(report.heap().through("leak").totals(), (1500, 15), "{report}");
    assert_eq!(report.running(), [target.pid()]);
    target.finish();
    assert!(memleak.last_report().running().is_empty());
}

#[test]
fn a_process_whose_main_thread_has_ended_can_be_attached() {
    let mut target = program().start();
    target.ask("end_main_thread");
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask("leak 10 100");
    let report = memleak.report();
    let site = report.heap().through("leak").through("carry_on").only();
    assert_eq!((site.totals(), site.truncated()), ((1000, 10), false), "{report}");
}

fn assert_exec_is_followed(command: &str) {
    // Static, so that none of the old image's probes can serve.
    let next = program().named("successor").flags(&["-static"]).build();
    let (mut target, mut memleak) = program().start_traced(&[]);
    target.ask("leak 10 100");
    assert_eq!(leaked(&mut memleak), (1000, 10));

    target.send(&format!("{command} {}", next.display()));
    target.expect_ready();
    wait_until_traced(&mut target, &mut memleak, "");
    target.ask("leak 3 50");
    let report = memleak.report();
    let site = report.heap().through("leak").live().only();
    assert_eq!(site.totals(), (150, 3), "{report}");
    assert!(site.frames()[0].module().is_some_and(|path| path.ends_with("/successor")), "{report}");
    assert!(site.names().contains(&"main") && !site.truncated(), "{site}");
    assert!(report.has_note("exec"), "{report}");
    assert_eq!(report.running(), [target.pid()]);
}

#[test]
fn exec_drops_the_old_blocks_and_traces_the_new_image() {
    assert_exec_is_followed("exec");
}

#[test]
fn so_does_exec_from_another_thread() {
    assert_exec_is_followed("exec_in_thread");
}

#[test]
fn following_a_master_merges_its_workers_by_site_as_they_are_replaced() {
    let mut master = program().start();
    // One call site of fork, so that the workers' stacks are the same.
    let (first, second) = (fork(&mut master), fork(&mut master));
    let mut memleak = Memleak::attach(master.pid(), &["--exact", "-f"]);
    master.ask(&format!("worker {first} leak 10 100"));
    master.ask(&format!("worker {second} leak 20 100"));
    assert_eq!(memleak.report().heap().through("leak").only().totals(), (3000, 30));

    master.ask(&format!("reap {first}"));
    memleak.report_until("the dead worker's blocks gone", |report| {
        report.heap().through("leak").totals() == (2000, 20)
    });
    let third = fork(&mut master);
    wait_until_traced(&mut master, &mut memleak, &format!("worker {third} "));
    master.ask(&format!("worker {third} leak 5 100"));
    let report = memleak.report();
    assert_eq!(report.heap().through("leak").only().totals(), (2500, 25), "{report}");
    assert_eq!(report.running(), sorted([master.pid(), second, third]));
    assert!(report.has_note("fork"), "{report}");
}

fn sorted<const N: usize>(mut pids: [u32; N]) -> [u32; N] {
    pids.sort_unstable();
    pids
}

#[test]
fn unfollowed_workers_get_a_hint_and_run_without_probes() {
    let (mut master, mut memleak) = program().start_traced(&[]);
    assert_eq!(master.ask("is_probed"), 1);
    let worker = fork(&mut master);
    eventually("the worker to be rid of the probes it inherited", || {
        master.ask(&format!("worker {worker} churn 10"));
        (master.ask(&format!("worker {worker} is_probed")) == 0).then_some(())
    });
    master.ask(&format!("worker {worker} leak 10 100"));
    master.ask("leak 1 100");
    let report = memleak.report();
    assert_eq!(report.heap().totals(), (100, 1), "{report}");
    assert!(report.has_note("--follow") || report.has_note(" -f"), "{report}");
}

#[test]
fn a_child_that_frees_an_inherited_block_leaves_the_parents_alone() {
    let (mut master, mut memleak) = program().start_traced(&["-f"]);
    master.ask("hold 5000");
    let child = fork(&mut master);
    memleak.report_until("the child traced", |report| {
        let traced = !report.heap().through("churn").is_empty();
        master.ask(&format!("worker {child} churn 1"));
        traced
    });
    master.ask(&format!("worker {child} free"));
    assert_eq!(memleak.report().heap().totals(), (5000, 1));
    master.ask("free");
    assert_eq!(memleak.report().heap().totals(), (0, 0));
}

#[test]
fn a_stranger_with_the_dead_targets_pid_is_never_traced() {
    let mut master = program().start();
    let pid = fork(&mut master);
    let mut memleak = Memleak::attach(pid, &["--exact"]);
    master.ask(&format!("worker {pid} leak 10 100"));

    // So that it wakes to find the PID in use, by the same program.
    memleak.pause();
    master.ask(&format!("reap {pid}"));
    assert_eq!(master.ask(&format!("fork {pid}")), i64::from(pid));
    master.ask(&format!("worker {pid} leak 7 7000"));
    memleak.signal(Signal::CONT);

    let report = memleak.last_report();
    assert_eq!(report.heap().through("leak").totals(), (1000, 10), "{report}");
    assert_eq!(report["target"]["processes"][0]["exit"]["signal"], 9, "{report}");
    assert_eq!(master.ask(&format!("worker {pid} is_probed")), 0);
}
