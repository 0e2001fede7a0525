//! Profiles, in `go tool pprof`.

use std::process::Command;

use crate::{HOSTILE, Trace, succeed};

#[track_caller]
fn pprof(profile: &str, flags: &[&str]) -> String {
    succeed(Command::new("go").args(["tool", "pprof"]).args(flags).arg(profile))
}

#[test]
fn pprof_shows_the_totals_of_the_json() {
    let trace = Trace::take();
    let profile = trace.render("leak.pb.gz", &[]);
    let heap = &trace.report["heap"];
    for (sample_type, field, unit) in [
        ("inuse_space", "bytes", "B"),
        ("inuse_objects", "count", ""),
        ("alloc_space", "allocated_bytes", "B"),
        ("alloc_objects", "allocated_count", ""),
    ] {
        let unit_flag = if unit.is_empty() { "-unit=minimum" } else { "-unit=bytes" };
        let top = pprof(&profile, &["-top", "-sample_index", sample_type, unit_flag]);
        assert!(top.contains(&format!("of {}{unit} total", heap[field])), "{field}: {top}");
    }

    let top = pprof(&profile, &["-top", "-unit=bytes", "-lines"]);
    assert!(top.contains("Type: inuse_space") && top.contains(HOSTILE), "{top}");
    let session = top.lines().find(|line| line.contains("open_session")).unwrap();
    assert!(session.trim().starts_with("100000B") && session.contains("outputs.c:7"), "{top}");
    let modules = trace.report["modules"].as_array().unwrap();
    let program =
        modules.iter().find(|module| module["path"].as_str().unwrap().contains("outputs"));
    let build_id = program.unwrap()["build_id"].as_str().unwrap();
    assert!(top.contains(&format!("Build ID: {build_id}")), "{top}");

    succeed(&mut trace.memleak(&["diff", "old.json", "new.json", "--output", "diff.pprof"]));
    let top = pprof(&trace.path("diff.pprof"), &["-top", "-unit=bytes"]);
    assert!(top.contains("of 2000B total") && top.contains("fill_cache"), "{top}");
}
