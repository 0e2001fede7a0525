//! `--scan`, `--pause` and `--peek`.

use std::process::Command;

use memleak_tests::{
    Memleak, Process, Program, Report, Signal, Site, Target, children, eventually,
};

/// Long enough for a debug build on a loaded machine.
const PAUSE: &str = "--pause=100s";
/// How often a busy target is scanned.
const ROUNDS: i64 = 5;

/// The functions of `holders.cpp`, and the bytes that each loses.
const LOSSES: [(&str, u64); 10] = [
    ("lose_list", 4800),
    ("lose_cycle", 144),
    ("list_item", 4000),
    ("lose_with_their_array", 480),
    ("lose_below_the_stack_pointer", 96),
    ("keep_in_global", 0),
    ("keep_by_interior_pointer", 0),
    ("keep_in_old_table", 0),
    ("keep_in_old_large_table", 0),
    ("keep_on_stack", 4048),
];

fn holders_report(program: &Program, flag: &str) -> Report {
    let (mut target, mut memleak) = program.start_traced(&[flag]);
    target.ask("allocate");
    // A thread's stack pointer is known only while it is blocked.
    eventually("every thread to block", || (states(&target) == "SS").then_some(()));
    memleak.report()
}

/// The state of each thread, as `ps` shows it.
fn states(process: &Process) -> String {
    let tasks = procfs::process::Process::new(process.pid() as i32).unwrap().tasks().unwrap();
    tasks.map(|task| task.unwrap().stat().unwrap().state).collect()
}

fn unreferenced(report: &Report, function: &str) -> u64 {
    let sites = report.heap().through(function);
    assert!(sites.bytes() > 0, "nothing from {function}:\n{report}");
    sites.sum("unreferenced_bytes")
}

fn site<'a>(report: &'a Report, function: &str) -> Site<'a> {
    report.heap().through(function).live().only()
}

#[track_caller]
fn assert_losses(report: &Report) {
    assert_eq!(LOSSES.map(|(name, _)| (name, unreferenced(report, name))), LOSSES, "{report}");
    assert!(!report.has_note("upper bound"), "{report}");
}

/// What valgrind calls definitely or indirectly lost, of the blocks from each function.
fn valgrinds_losses(program: &Program) -> [(&'static str, u64); 10] {
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--leak-check=full",
        "--show-leak-kinds=definite,indirect",
        "--xml=yes",
        "--xml-fd=2",
    ]);
    let mut target = Target::start(valgrind.arg(program.build()));
    target.ask("allocate");
    let xml = target.finish().stderr;
    let direct_bytes = |record: &str| {
        // "4,800 (48 direct, 4,752 indirect) bytes in ...", or "48 bytes in ...".
        let words: Vec<_> = record.split_once("<text>").unwrap().1.split(' ').collect();
        words[1].strip_prefix('(').unwrap_or(words[0]).replace(',', "").parse::<u64>().unwrap()
    };
    LOSSES.map(|(function, _)| {
        let records = xml.split("<error>").skip(1);
        let records = records.filter(|record| record.contains(&format!("<fn>{function}</fn>")));
        (function, records.map(direct_bytes).sum())
    })
}

#[test]
fn the_split_agrees_with_valgrinds() {
    let program = Program::new("holders.cpp");
    assert_eq!(valgrinds_losses(&program), LOSSES);
    for flag in ["--scan", PAUSE] {
        let report = holders_report(&program, flag);
        assert_losses(&report);
        assert_eq!(report["scan"]["paused"], flag == PAUSE);
    }
}

#[test]
fn a_static_programs_heap_is_walked_too() {
    assert_losses(&holders_report(&Program::new("holders.cpp").flags(&["-static"]), "--scan"));
}

#[test]
fn holders_are_named() {
    let report = holders_report(&Program::new("holders.cpp"), "--scan");
    for (function, chain) in [
        ("keep_in_global", "sessions -> list of 4,000 -> here"),
        ("keep_by_interior_pointer", "cursor -> here"),
        ("keep_in_old_table", "old_table -> untraced memory -> here"),
        ("keep_in_old_large_table", "old_large_table -> untraced memory -> here"),
    ] {
        assert_eq!(site(&report, function)["held_through"], chain);
    }
    let items = site(&report, "list_item")["held_through"].as_str().unwrap().to_owned();
    assert!(items.starts_with("shrunk -> block from shrink_list -> list of 10 from "), "{items}");
    assert_eq!(site(&report, "keep_in_global")["held_by"], serde_json::json!(["sessions"]));
    assert_eq!(site(&report, "lose_list")["held_by"], serde_json::json!([]));
    let on_stack = report.heap().through("keep_on_stack").filter(|site| site.totals() == (240, 5));
    let chains: Vec<_> =
        on_stack.iter().map(|site| site["held_through"].as_str().unwrap()).collect();
    let held =
        |chain: &&str| chain.starts_with("the stack of thread ") && chain.contains("(parked)");
    assert!(chains.iter().all(held) && !chains.is_empty(), "{chains:?}\n{report}");
}

#[test]
fn a_stripped_programs_global_is_module_and_offset() {
    let program = Program::new("stalled_peer.c").then("${CROSS}strip $1");
    let (mut target, mut memleak) = program.start_traced(&["--scan"]);
    target.ask("serve 10");
    let report = memleak.report();
    let holder = &report.heap().sites().live().only()["held_by"][0];
    assert!(holder.as_str().unwrap().starts_with("stalled_peer+0x"), "{holder}");
}

#[test]
fn other_allocators_give_the_same_answers() {
    for library in ["-ljemalloc", "-ltcmalloc_minimal", "-lmimalloc"] {
        let report = holders_report(&Program::new("holders.cpp").flags(&[library]), "--scan");
        assert_eq!(site(&report, "keep_in_global")["held_by"][0], "sessions", "{library}");
        assert!(!report.has_note("upper bound"), "{report}");
        for (function, lost) in LOSSES {
            assert!(unreferenced(&report, function) <= lost, "{function}:\n{report}");
        }
    }

    let (mut target, mut memleak) =
        Program::new("leak.c").flags(&["-ljemalloc"]).start_traced(&["--scan"]);
    target.ask("leak 10000 100");
    let lost = unreferenced(&memleak.report(), "leak");
    assert!((900_000..=1_000_000).contains(&lost), "{lost}");
}

#[test]
fn sampling_is_owned_up_to() {
    let mut target = Program::new("stalled_peer.c").start();
    let mut memleak = Memleak::attach(target.pid(), &["--scan", "-s", "10"]);
    target.ask("serve 2000");
    let report = memleak.report();
    assert!(report.has_note("Not every block was traced"), "{report}");
    let queue = site(&report, "queue_packet");
    assert!(queue["unreferenced_bytes"] == 0 && queue["held_by"][0] == "send_queue", "{}", *queue);
}

#[test]
fn a_busy_target_has_no_false_loss_and_loses_no_signal_under_pause() {
    const SIGNALS: i64 = 200;
    let (mut target, mut memleak) = Program::new("juggler.c").start_traced(&[PAUSE]);
    target.ask("juggle");
    for _ in 0..ROUNDS {
        memleak.signal(Signal::USR1);
        for _ in 0..SIGNALS {
            // SAFETY: this only sends a signal, to our own child.
            assert_eq!(unsafe { libc::kill(target.pid() as i32, libc::SIGRTMIN()) }, 0);
        }
        let report = memleak.next_report();
        assert_eq!(report["scan"]["paused"], true, "{report}");
        assert_eq!(unreferenced(&report, "new_ball"), 0, "{report}");
        assert_eq!(unreferenced(&report, "lose_one"), 1000, "{report}");
    }
    eventually("every signal", || (target.ask("signals") == ROUNDS * SIGNALS).then_some(()));
}

#[test]
fn a_list_that_grows_at_its_head_during_the_scan_is_held_by_its_global() {
    let (mut target, mut memleak) = Program::new("list_head.c").start_traced(&["--scan"]);
    target.ask("grow");
    for _ in 0..ROUNDS {
        let report = memleak.report();
        // The one block that is on its way into the list may be in a register only.
        assert!(unreferenced(&report, "push") <= 64, "{report}");
        assert_eq!(site(&report, "push")["held_by"][0], "newest", "{report}");
    }
    target.finish();
}

/// A target that takes a while to scan.
fn large_target(flag: &str) -> (Target, Memleak) {
    let (mut target, memleak) = Program::new("stalled_peer.c").start_traced(&[flag]);
    target.ask("serve 1000 16384");
    (target, memleak)
}

fn stop_during_a_pause(target: &Target, memleak: &mut Memleak, stop: fn(&mut Process)) {
    eventually("memleak to be caught in a pause", || {
        memleak.signal(Signal::CONT);
        memleak.signal(Signal::USR1);
        (states(target) == "t").then(|| stop(memleak))?;
        (states(target) == "t").then_some(())
    });
}

#[test]
fn the_target_resumes_if_memleak_is_killed_during_a_pause() {
    let (mut target, mut memleak) = large_target("--pause=1h");
    stop_during_a_pause(&target, &mut memleak, Process::pause);
    memleak.signal(Signal::KILL);
    assert_eq!(target.ask("serve 1"), 1001);
}

#[test]
fn the_target_resumes_at_the_limit_while_memleak_is_stopped() {
    for stop in [Process::suspend, Process::pause] {
        let (mut target, mut memleak) = large_target("--pause=2s");
        stop_during_a_pause(&target, &mut memleak, stop);
        // As when all of a service's processes are stopped.
        for child in children(memleak.pid()) {
            // SAFETY: this only sends a signal, to a process that its stopped parent cannot reap.
            unsafe { libc::kill(child as i32, libc::SIGSTOP) };
        }
        assert_eq!(target.ask("serve 1"), 1001);
        assert!(states(&memleak).contains('T'), "{}", states(&memleak));
    }
}

#[test]
fn a_pause_ends_at_its_limit() {
    let (mut target, mut memleak) = large_target("--pause=1ms");
    let report = memleak.report();
    assert!(report["scan"]["paused"] == false && report.has_note("the limit"), "{report}");
    assert_eq!(unreferenced(&report, "queue_packet"), 0);
    target.finish();
}

#[test]
fn a_stopped_target_stays_stopped_after_a_pause() {
    let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&[PAUSE]);
    target.pause();
    assert_eq!(memleak.report()["scan"]["paused"], true);
    eventually("the tracer to let go", || (states(&target) == "T").then_some(()));
    target.signal(Signal::CONT);
    assert_eq!(target.ask("serve 1"), 1);
}

#[test]
fn untouched_memory_is_left_alone() {
    let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&["--scan"]);
    target.ask("reserve 0x40000000");
    target.ask("serve 10");
    let process = procfs::process::Process::new(target.pid() as i32).unwrap();
    let footprint = || process.status().map(|status| (status.vmrss, status.vmpte)).unwrap();
    eventually("the target to block", || (states(&target) == "S").then_some(()));
    let before = footprint();
    let report = memleak.report();
    assert!(report["scan"]["bytes_read"].as_u64().unwrap() < 16 << 20, "{}", report["scan"]);
    assert!(footprint().0 <= before.0 && footprint().1 <= before.1, "{before:?} {:?}", footprint());
}

#[test]
fn contents_are_shown_only_with_peek() {
    let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&["--peek"]);
    target.ask("serve 10");
    let report = memleak.report();
    let peeks = site(&report, "queue_packet")["peeks"].as_array().unwrap().clone();
    assert_eq!((peeks.len(), &peeks[0]["text"]), (3, &"to peer 7: reply 0".into()));
    assert!(peeks[0]["hex"].as_str().unwrap().starts_with("746f20"));

    let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&["--scan"]);
    target.ask("serve 10");
    assert!(site(&memleak.report(), "queue_packet")["peeks"].is_null());
}

#[test]
fn a_target_that_has_exited_has_no_holders_and_no_losses() {
    let (mut target, mut memleak) = Program::new("leak.c").start_traced(&["--scan", "--peek"]);
    target.ask("leak 10 100");
    target.finish();
    let report = memleak.last_report();
    assert!(site(&report, "leak")["unreferenced_bytes"].is_null() && report.has_note("has exited"));
}
