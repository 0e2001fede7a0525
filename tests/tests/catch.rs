//! `memleak catch`, and the whole way from a growing size to the variable that holds it.

use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Signal, Target, eventually};
use serde_json::Value;

const CALLERS: [&str; 3] = ["queue_packet", "handle_request", "main"];

fn service() -> Target {
    Program::new("stalled_peer.c").start()
}

fn catch(target: &Target, flags: &[&str]) -> Memleak {
    Memleak::start(Memleak::command().args(["catch", "-p", &target.pid().to_string()]).args(flags))
}

/// Each caught call of `--format json`, once memleak has ended by itself.
fn calls(mut memleak: Memleak) -> Vec<Value> {
    let ended = memleak.wait();
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| match rest.split_once(part) {
        Some((_, rest)) => rest,
        None => panic!("{parts:?} are not all in:\n{text}"),
    });
}

/// Runs the command that memleak printed after `label`, with further arguments.
fn follow_advice(stderr: &str, label: &str, more: &str) -> String {
    let advice = stderr.lines().find_map(|line| line.trim().strip_prefix(label)).expect(label);
    let ended = Process::spawn(Command::new("sh").args(["-c", &format!("{advice} {more}")])).wait();
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended.stdout
}

fn is_stopped(target: &Target) -> bool {
    procfs::process::Process::new(target.pid() as i32).unwrap().stat().unwrap().state == 'T'
}

#[test]
fn the_whole_hunt() {
    let mut service = service();
    service.ask("serve 500");

    let mut memleak = Memleak::attach(service.pid(), &["--exact", "--sizes"]);
    let report = memleak.report_until("a growing size", |report| {
        service.ask("serve 100");
        report.heap()["sizes"]["growing"][0].is_object()
    });
    assert_eq!(report.heap()["sizes"]["growing"][0]["size"], 1508, "{report}");
    let site = report.heap().through("queue_packet").only()["id"].as_str().unwrap().to_owned();
    memleak.finish();

    let mut memleak = catch(&service, &["--size", "1508", "--count", "2"]);
    service.ask("serve 5");
    let ended = memleak.wait();
    let heading = "1508 bytes at 0x";
    assert_eq!((ended.code, ended.stdout.matches(heading).count()), (Some(0), 2), "{ended:?}");
    let thread = format!("thread {} (stalled_peer)", service.pid());
    assert_in_order(&ended.stdout, &[&[&*thread, &site][..], &CALLERS].concat());

    let mut memleak = catch(&service, &["--size", "1508", "--stop"]);
    let queued = service.ask("serve 0");
    service.send("serve 3");
    let ended = memleak.wait();
    assert_in_order(&ended.stdout, &CALLERS);
    eventually("the service to stop", || is_stopped(&service).then_some(()));
    let gdb = follow_advice(&ended.stderr, "To look:", "-nx -batch -ex 'print send_queue.length'");
    assert_in_order(
        &gdb,
        &["#0", "queue_packet", "handle_request", "main", &format!("$1 = {queued}\n")],
    );
    assert!(!gdb.contains("??"), "{gdb}");
    eventually("gdb to leave it stopped", || is_stopped(&service).then_some(()));
    follow_advice(&ended.stderr, "To resume:", "");
    assert_eq!(service.answer(), queued + 3);

    let mut memleak = Memleak::attach(service.pid(), &["--exact", "--scan"]);
    service.ask("serve 4000");
    let report = memleak.report();
    let queue = report.heap().through("queue_packet").only();
    assert_eq!(queue["unreferenced_bytes"], 0);
    assert_eq!(queue["held_through"], "send_queue -> untraced memory -> list of 4,000 -> here");
    service.finish();
}

#[test]
fn a_range_includes_its_ends() {
    let mut service = service();
    let memleak = catch(&service, &["--size", "1K..2K", "--count", "2", "--format", "json"]);
    for size in [1023, 1024, 2049, 2048] {
        service.ask(&format!("serve 1 {size}"));
    }
    let calls = calls(memleak);
    assert_eq!(calls.iter().map(|call| &call["size"]).collect::<Vec<_>>(), [1024, 2048]);
    assert_eq!(calls[0]["frames"][0]["function"], "queue_packet");
}

#[test]
fn a_site_is_caught_and_stopped_by_its_id() {
    let mut earlier = service();
    let memleak = catch(&earlier, &["--size", "1508", "--count", "1", "--format", "json"]);
    earlier.ask("serve 1");
    let site = calls(memleak)[0]["site"].as_str().unwrap().to_owned();

    let mut service = service();
    let memleak = catch(&service, &["--site", &site, "--count", "3", "--format", "json"]);
    service.ask("serve 5 777");
    assert_eq!(calls(memleak).iter().map(|call| &call["size"]).collect::<Vec<_>>(), [777; 3]);

    let memleak = catch(&service, &["--site", &site, "--stop", "--format", "json"]);
    eventually("the service to stop", || {
        service.send("serve 1 888");
        is_stopped(&service).then_some(())
    });
    let calls = calls(memleak);
    assert!(calls.len() == 1 && calls[0]["site"] == site && calls[0]["size"] == 888, "{calls:?}");
}

#[test]
fn gdb_opens_the_thread_that_made_the_call() {
    let mut target = Program::new("holders.cpp").start();
    let mut memleak = catch(&target, &["--size", "200", "--stop"]);
    target.send("allocate");
    let ended = memleak.wait();
    eventually("the target to stop", || is_stopped(&target).then_some(()));
    let gdb = follow_advice(&ended.stderr, "To look:", "-nx -batch");
    assert_in_order(&gdb, &["#0", "list_item", "shrink_list", "keep_on_stack"]);
    follow_advice(&ended.stderr, "To resume:", "");
    target.answer();
}

#[test]
fn without_a_match_nothing_is_stopped() {
    let mut service = service();
    let mut memleak = catch(&service, &["--size", "9999", "--stop"]);
    service.ask("serve 10");
    memleak.signal(Signal::INT);
    let ended = memleak.wait();
    assert!(ended.code == Some(0) && ended.stdout.is_empty(), "{ended:?}");
    assert!(ended.stderr.contains("No allocation matched"), "{ended:?}");
    assert_eq!(service.ask("serve 1 9999"), 11);
}

#[test]
fn nonsense_is_refused() {
    let service = service();
    let pid = service.pid().to_string();
    for (flags, mention) in [
        (&[][..], "--size"),
        (&["--size", "2K..1K"], "smaller size first"),
        (&["--site", "main"], "hexadecimal"),
        (&["--size", "1", "--stop", "--count", "3"], "--count"),
    ] {
        Memleak::run(&[&["catch", "-p", &pid], flags].concat()).assert_refused(mention);
    }
}
