//! The target runs as if it were not traced, and is left as it was found.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use memleak_tests::workspace::in_guest;
use memleak_tests::{Memleak, Process, Program, Signal, eventually};
use procfs::process::{MMPermissions, MMapPath};

#[track_caller]
fn assert_survives(before: Option<&str>, command: &str, flags: &[&str]) {
    let mut target = Program::new("hazards.c").start();
    if let Some(command) = before {
        target.ask(command);
    }
    let mut memleak = Memleak::attach(target.pid(), &[&["--exact"], flags].concat());
    target.ask(command);
    let report = memleak.report();
    assert_eq!(report.heap().through("leak_one").totals(), (1000, 10), "{report}");
    target.finish();
}

#[test]
fn coroutines() {
    assert_survives(None, "coroutines", &[]);
}

#[test]
fn a_pool_function_that_switches_coroutines() {
    assert_survives(None, "coroutines", &["--pool", "alloc=waiting_take,free=waiting_give"]);
}

#[test]
fn signals_on_an_alternate_stack() {
    let signals = if in_guest() { 100 } else { 1000 };
    assert_survives(None, &format!("signal_storm {signals}"), &["--mode", "all"]);
}

#[test]
fn seccomp() {
    assert_survives(Some("confine"), "leak", &[]);
}

/// How many bytes of the process's code differ from its files: a probe is one or more.
fn patched_bytes(pid: u32) -> usize {
    let process = procfs::process::Process::new(pid as i32).unwrap();
    let memory = process.mem().unwrap();
    let mut patched = 0;
    for map in process.maps().unwrap() {
        if let MMapPath::Path(path) = &map.pathname
            && map.perms.contains(MMPermissions::EXECUTE)
        {
            let mut running = vec![0; (map.address.1 - map.address.0) as usize];
            let mut stored = running.clone();
            memory.read_exact_at(&mut running, map.address.0).unwrap();
            File::open(path).unwrap().read_exact_at(&mut stored, map.offset).unwrap();
            if running != stored {
                patched += running.iter().zip(stored).filter(|&(&a, b)| a != b).count();
            }
        }
    }
    patched
}

/// Every other run is ended at a random moment of its start, the rest once attached.
#[test]
fn a_busy_target_outlives_a_hundred_runs_ended_by_signals() {
    let mut target = Program::new("threads.c").start();
    target.ask("churn 1");
    // It is to be busy, not to starve the other tests.
    for thread in procfs::process::Process::new(target.pid() as i32).unwrap().tasks().unwrap() {
        let thread = rustix::process::Pid::from_raw(thread.unwrap().tid);
        rustix::process::setpriority_process(thread, 19).unwrap();
    }
    let arguments = ["-p", &target.pid().to_string(), "--exact", "--format", "json", "1h"];
    let mut random = fastrand::Rng::with_seed(1);

    for round in 0..if in_guest() { 3 } else { 50 } {
        let signal = [Signal::INT, Signal::TERM, Signal::KILL][round % 3];
        let start = Instant::now();
        let mut memleak = Memleak::start(Memleak::command().args(arguments));
        let startup = start.elapsed();
        assert!(patched_bytes(target.pid()) > 0, "probes should show");
        memleak.signal(signal);
        let ended = memleak.wait();
        assert!(signal == Signal::KILL || ended.code == Some(0), "{ended:?}");

        let mut starting = Process::spawn(Memleak::command().args(arguments));
        std::thread::sleep(startup.mul_f64(random.f64()));
        starting.signal(signal);
        starting.wait();

        assert!(target.is_running(), "the target died in round {round}");
        eventually("the probes to go", || (patched_bytes(target.pid()) == 0).then_some(()));
    }
    target.ask("stop");
    target.finish();
}

/// A thread that is killed while it closes a link leaves the breakpoints behind for good.
#[test]
fn a_kill_while_the_probes_come_out_leaves_none_behind() {
    // A file of its own, since another test's probes on the same code would clear these.
    let mut target = Program::new("leak.c").flags(&["-static", "-DLEAVING"]).start();
    let mut random = fastrand::Rng::with_seed(1);
    for flags in [&["--exact", "--link", "perf"][..], &["--exact"]] {
        let mut leaving = None;
        for _ in 0..if in_guest() { 2 } else { 6 } {
            let mut memleak = Memleak::attach(target.pid(), flags);
            let start = Instant::now();
            memleak.signal(Signal::INT);
            if let Some(leaving) = leaving {
                std::thread::sleep(Duration::mul_f64(leaving, random.f64()));
                memleak.signal(Signal::KILL);
            }
            memleak.wait();
            leaving.get_or_insert(start.elapsed());
            eventually("the probes to go", || (patched_bytes(target.pid()) == 0).then_some(()));
        }
    }
    target.finish();
}
