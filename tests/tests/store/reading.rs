//! Snapshots as people keep them. The fixture was stored by version 1, and must always be readable.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use memleak_tests::{Memleak, Process, Report, workspace};
use serde_json::{Value, json};

use crate::{json, text};

const FIXTURE: &[u8] = include_bytes!("../../fixtures/snapshot-v1.json.gz");

fn original() -> String {
    let mut line = String::new();
    GzDecoder::new(FIXTURE).read_to_string(&mut line).unwrap();
    line
}

fn edited(edit: impl FnOnce(&mut Value)) -> String {
    let mut snapshot = serde_json::from_str(&original()).unwrap();
    edit(&mut snapshot);
    format!("{snapshot}\n")
}

/// The same window as another run's, at a later time.
fn at_minute(minute: u32) -> String {
    edited(|snapshot| {
        snapshot["run_id"] = json!(minute.to_string());
        snapshot["window"]["start"] = json!(format!("2040-01-01T00:{minute:02}:00.000Z"));
    })
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn save(directory: impl AsRef<Path>, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.as_ref().join(name);
    fs::write(&path, contents).unwrap();
    path
}

#[test]
fn every_form_of_a_snapshot_gives_the_same_report() {
    let directory = tempfile::tempdir().unwrap();
    let expected = json(&["report", text(&save(&directory, "stored", FIXTURE))]);
    assert_eq!(expected.heap().through("leak").only()["verdict"], "growing");
    assert_eq!(expected.heap().through("cache").only()["verdict"], "turnover");

    let line = original();
    let sorted_and_indented = format!("{:#}\n", serde_json::from_str::<Value>(&line).unwrap());
    let earlier = edited(|snapshot| snapshot["window"]["seconds"] = json!(1));
    let utf16 = format!("\u{feff}{line}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let unmarked: Vec<u8> = line.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let forms: [(&str, Vec<u8>); 11] = [
        ("plain", line.clone().into()),
        ("jq", sorted_and_indented.clone().into()),
        ("windows", format!("\u{feff}{}", sorted_and_indented.replace('\n', "\r\n")).into()),
        ("powershell", utf16),
        ("unmarked-gzipped", gzip(&unmarked)),
        ("unmarked", unmarked),
        ("slurped", format!("[{earlier},{line}]").into()),
        ("log", format!("Attached to habits (pid 7).\n{earlier}{line}").into()),
        ("concatenated", [&gzip(earlier.as_bytes()), FIXTURE].concat()),
        ("rotated", gzip(FIXTURE)),
        ("extended", edited(|snapshot| snapshot["heap"]["sites"][0]["new"] = json!([1])).into()),
    ];
    for (name, contents) in forms {
        let path = save(&directory, name, contents);
        assert_eq!(*json(&["report", text(&path)]), *expected, "{name}");
        assert_eq!(
            json(&["trend", text(&path)]).heap().totals(),
            expected.heap().totals(),
            "{name}"
        );
    }
    for (command, input) in [("report", "-"), ("trend", "-"), ("trend", "/dev/stdin")] {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"cat "$1" | "$0" "$2" "$3" --format json"#]).arg(workspace::binary());
        let piped =
            Process::spawn(shell.arg(directory.path().join("stored")).args([command, input]))
                .wait();
        assert_eq!(Report::parse(&piped.stdout).heap().totals(), expected.heap().totals());
    }
}

#[test]
fn what_is_not_a_snapshot_is_refused_with_its_name_and_the_reason() {
    let directory = tempfile::tempdir().unwrap();
    let good = save(&directory, "good", FIXTURE);
    let output = |args: &[&str]| Memleak::run(args).stdout.into_bytes();
    let mut flipped = FIXTURE.to_vec();
    flipped[FIXTURE.len() - 6] ^= 1;
    let cases: [(Vec<u8>, &str); 11] = [
        (Vec::new(), "empty"),
        (FIXTURE[..FIXTURE.len() / 2].into(), "cut short"),
        (original()[..200].into(), "cut short"),
        (flipped, "damaged"),
        (edited(|snapshot| snapshot["heap"]["bytes"] = json!(-1)).into(), "line 1"),
        (edited(|snapshot| snapshot["window"]["seconds"] = json!(1e300)).into(), "window"),
        (br#"{"format":"memleak","version":2,"window":7}"#.into(), "upgrade"),
        (br#"{"traceEvents":[]}"#.into(), "not a memleak snapshot"),
        (output(&["report", text(&good)]), "--format json"),
        (output(&["diff", text(&good), text(&good), "--format", "json"]), "is a diff"),
        (gzip(&[b' '; 1 << 20]).repeat(257), "256 MiB"),
    ];
    for (contents, reason) in cases {
        let bad = save(&directory, "bad", contents);
        for command in [&["report"][..], &["trend"], &["diff", text(&good)]] {
            let ended = Memleak::run(&[command, &[text(&bad)]].concat());
            ended.assert_refused(reason);
            ended.assert_refused(text(&bad));
        }
    }
    let bad = save(&directory, "bad", edited(|snapshot| snapshot["frames"] = json!([])));
    Memleak::run(&["report", text(&bad)]).assert_refused("frames");
    fs::File::create(&bad).unwrap().set_len(1 << 40).unwrap();
    Memleak::run(&["report", text(&bad)]).assert_refused("too large");
    Memleak::run(&["trend", text(directory.path())]).assert_refused("no snapshots");
    Memleak::run(&["trend", text(&good), "--since", "2100-01-01"]).assert_refused("--since");
}

#[test]
fn a_damaged_file_or_line_is_named_and_the_rest_is_used() {
    let store = tempfile::tempdir().unwrap();
    save(&store, "1.json.gz", gzip(at_minute(1).as_bytes()));
    save(
        &store,
        "log.jsonl",
        format!("{}{}\n{}", at_minute(2), &at_minute(3)[..900], at_minute(4)),
    );
    save(&store, "5.json.gz", &gzip(at_minute(5).as_bytes())[..300]);
    save(&store, "notes.txt", "not for memleak");

    let ended = Memleak::run(&["trend", text(store.path()), "--format", "json"]);
    let named: Vec<_> = ended.stderr.lines().collect();
    assert!(
        matches!(named[..], [a, b] if a.contains("5.json.gz") && b.contains("log.jsonl")),
        "{ended:?}"
    );
    assert_eq!(
        (ended.code, &Report::parse(&ended.stdout)["comparison"]["snapshots"]),
        (Some(1), &json!(3))
    );
    let newest = Memleak::run(&["report", text(store.path()), "--format", "json"]);
    assert_eq!(Report::parse(&newest.stdout)["run_id"], "4");
}

#[test]
fn a_diff_of_hosts_allows_for_the_lengths_of_their_windows() {
    let directory = tempfile::tempdir().unwrap();
    let sick = save(&directory, "sick", FIXTURE);
    let leaked = json(&["report", text(&sick)]).heap().through("leak").bytes();
    let change_from = |leaked_in_twice_the_time: u64| {
        let other = edited(|snapshot| {
            (snapshot["host"], snapshot["run_id"]) = (json!("other"), json!("other"));
            snapshot["window"]["seconds"] =
                json!(snapshot["window"]["seconds"].as_f64().unwrap() * 2.0);
            snapshot["heap"]["sites"][0]["bytes"] = json!(leaked_in_twice_the_time);
        });
        let diff = json(&["diff", text(&save(&directory, "other", other)), text(&sick)]);
        assert!(diff["kind"] == "diff" && diff.has_note("differ in length"), "{diff}");
        diff.heap().through("leak").only()["delta_bytes"].as_u64().unwrap()
    };
    assert_eq!([change_from(0), change_from(2 * leaked)], [leaked, 0]);
}

#[test]
fn diffs_and_trends_come_in_every_format() {
    let directory = tempfile::tempdir().unwrap();
    let [first, _, last] =
        [1, 2, 3].map(|minute| save(&directory, &format!("{minute}.json"), at_minute(minute)));
    for format in ["text", "folded", "flamegraph", "pprof", "html", "prometheus"] {
        let diff = Memleak::run(&["diff", text(&first), text(&last), "--format", format]);
        let trend = Memleak::run(&["trend", text(directory.path()), "--format", format]);
        assert_eq!(
            (diff.code, trend.code),
            (Some(0), Some(1)),
            "{format}: {}{}",
            diff.stderr,
            trend.stderr
        );
        assert!(format == "pprof" || trend.stdout.contains("leak"), "{format}");
    }
}
