//! What no report may ever say. Every report that a test reads passes through here.

use serde_json::Value;

use crate::report::items;

/// Checks a line of any process's output, if it belongs to a report in JSON or in text.
#[track_caller]
pub(crate) fn check_line(line: &str) {
    if line.starts_with(r#"{"format":"memleak""#)
        && let Ok(report) = serde_json::from_str(line)
    {
        return check(&report);
    }
    let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_growing = words.starts_with("growing ") || words.starts_with("Verdict growing");
    let absurd = [" 0 B/", "/s (-"].iter().any(|text| words.contains(text));
    assert!(!(is_growing && absurd), "growing, at no rate: {line}");
}

#[track_caller]
pub(crate) fn check(report: &Value) {
    if let Err(fault) = fault(report) {
        panic!("the report says what none may: {fault}");
    }
}

fn fault(report: &Value) -> Result<(), String> {
    let views = ["heap", "mmap", "brk", "faults", "kernel"];
    let sites = || views.iter().flat_map(|&view| items(&report[view]["sites"]));
    let exits: Vec<_> =
        items(&report["target"]["processes"]).map(|process| !process["exit"].is_null()).collect();
    let is_dead = !exits.is_empty() && exits.iter().all(|&exited| exited);
    let require = |holds: bool, fault: &str, subject: &Value| {
        holds.then_some(()).ok_or_else(|| format!("{fault}: {subject}"))
    };

    for subject in sites().chain([report]) {
        let above_zero = |field: &str| subject[field].as_f64().map(|value| value > 0.0);
        if subject["verdict"] == "growing" {
            require(above_zero("bytes_per_second") == Some(true), "growing at no rate", subject)?;
            let from_zero = above_zero("bytes_per_second_low") == Some(false);
            require(!from_zero, "growing, with an interval from zero or below", subject)?;
        }
        let rising = subject["evidence"].as_str().is_some_and(|text| text.contains("still rising"));
        let has_future = rising || !subject["seconds_to_limit"].is_null();
        require(!(is_dead && has_future), "a dead process is still rising", subject)?;
    }
    if sites().any(|site| site["verdict"] == "growing") {
        require(report["verdict"] == "growing", "a site grows, but not the target", report)?;
    }
    let has_bound = report["smallest_leak_per_second"].as_f64() > Some(0.0);
    require((report["verdict"] == "clear") == has_bound, "clear goes with a bound", report)?;

    // A process that has exited is in the heap view once more, but no longer in the memory.
    if let Some(process) = report["memory"]["end"]["virtual_bytes"].as_u64()
        && !exits.contains(&true)
    {
        let heap = ["bytes", "bytes_high"].map(|field| report["heap"][field].as_u64());
        require(heap.iter().all(|&heap| heap <= Some(process)), "the heap is too large", report)?;
    }
    let groups = items(&report["census"]["groups"]);
    let any_lost = sites().chain(groups).any(|it| it["unreferenced_bytes"].as_u64() > Some(0));
    let mentions = |note: &&Value| note.as_str().is_some_and(|text| text.contains("unreferenced"));
    match items(&report["notes"]).find(mentions) {
        Some(note) if report["kind"] == "snapshot" => require(any_lost, "none is lost", note),
        _ => Ok(()),
    }
}
