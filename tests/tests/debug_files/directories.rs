//! `--debug-dir`.

use std::fs;

use flate2::read::GzDecoder;
use memleak_tests::{Memleak, Report};
use serde_json::{Value, json};

use crate::{Laptop, SPLIT, assert_named, assert_nameless, gateway, holder, symbols, text, trace};

#[test]
fn a_folder_names_a_live_trace_and_a_census() {
    let program = gateway().then(SPLIT);
    let symbols = symbols(&program);
    let flags = ["--debug-dir", text(&symbols)];
    assert_named(&trace(program.start(), Memleak::command(), &flags));

    let mut target = program.start();
    target.ask("open 1000");
    let pid = target.pid().to_string();
    let ended = Memleak::run(&[&["census", "-p", &pid, "--format", "json"], &flags[..]].concat());
    assert_eq!(holder(&Report::parse(&ended.stdout)), Some("gateway::g_sessions"));
}

#[test]
fn a_folder_names_saved_snapshots_without_root_and_another_build_never_does() {
    let program = gateway().then(SPLIT);
    let laptop = Laptop::with_snapshot_of(&program);
    laptop.copy(&symbols(&program), "right");
    // The same code at the same offsets, so its names would even look right.
    laptop.copy(&symbols(&gateway().flags(&["-Wl,--build-id=0x1234"]).then(SPLIT)), "wrong");
    laptop.copy(&program.build(), "right/stripped");

    let (report, _) = laptop.report(&["report", "saved.json", "--debug-dir", "wrong"], &[]);
    assert_nameless(&report);
    assert!(report.has_note("no debug file has its build id"), "{:?}", report.notes());

    let both = ["--debug-dir", "wrong", "--debug-dir", "right"];
    for command in [&["report"][..], &["trend"], &["diff", "saved.json"]] {
        let (report, stderr) = laptop.report(&[command, &["saved.json"], &both].concat(), &[]);
        assert_named(&report);
        assert_eq!(stderr, "");
    }
    let ignoring = [&["report", "saved.json", "--ignore", "open_session"], &both[..]].concat();
    assert_eq!(laptop.report(&ignoring, &[]).0["heap"]["sites"][0]["ignored"], true);

    laptop.run(&["report", "saved.json", "--debug-dir", "gone"], &[]).assert_refused("gone");
    laptop.run(&["report", "saved.json", "--debug-dir", "saved.json"], &[]).assert_refused("ELF");
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_found_by_its_build_id_too() {
    let shared =
        "cp symbols/42/artifact twin; dwz -m symbols/common -M /nowhere symbols/42/artifact twin";
    let program = gateway().then(SPLIT).then(shared);
    let laptop = Laptop::with_snapshot_of(&program);
    laptop.copy(&symbols(&program), "symbols");
    assert_named(&laptop.report(&["report", "saved.json", "--debug-dir", "symbols"], &[]).0);
}

/// That release's program cannot be built again with its build id, so its snapshot is given the
/// module, one frame and the holder of ours. All else is as that release wrote it.
#[test]
fn a_snapshot_of_the_last_release_gets_its_frames_and_holders_named() {
    let program = gateway().then(SPLIT);
    let laptop = Laptop::with_snapshot_of(&program);
    laptop.copy(&symbols(&program), "symbols");
    let (nameless, _) = laptop.report(&["report", "saved.json"], &[]);
    let (named, _) = laptop.report(&["report", "saved.json", "--debug-dir", "symbols"], &[]);
    let is_leak =
        |it: &&Value| it["function"].as_str().is_some_and(|it| it.contains("open_session"));
    let frame = named["frames"].as_array().unwrap().iter().find(is_leak).unwrap();

    let fixture = GzDecoder::new(&include_bytes!("../../fixtures/snapshot-v1.json.gz")[..]);
    let mut old: Value = serde_json::from_reader(fixture).unwrap();
    old["modules"][0] = named["modules"][frame["module"].as_u64().unwrap() as usize].clone();
    let leak = old["heap"]["sites"][0]["stack"][0].as_u64().unwrap() as usize;
    for member in ["function", "file", "line"] {
        old["frames"][leak][member] = Value::Null;
    }
    old["frames"][leak]["offset"] = frame["offset"].clone();
    old["heap"]["sites"][0]["held_by"] = json!([holder(&nameless)]);
    fs::write(laptop.0.path().join("old.json"), old.to_string()).unwrap();

    let (report, _) = laptop.report(&["report", "old.json", "--debug-dir", "symbols"], &[]);
    let site = report.heap().through("gateway::open_session").only();
    assert!(site.names().ends_with(&["run", "start_thread", "clone3"]), "{:?}", site.names());
    assert_eq!(site["id"], old["heap"]["sites"][0]["id"]);
    assert!(!site["held_by"][0].as_str().unwrap().contains("+0x"), "{}", site["held_by"]);
}
