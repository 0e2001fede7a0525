//! Request sizes, and the sizes whose live count is growing.

use std::time::Duration;
use std::{fs, thread};

use memleak_tests::{Memleak, Program, Report};
use serde_json::{Value, json};

fn growing(report: &Value) -> Vec<&Value> {
    report["heap"]["sizes"]["growing"].as_array().unwrap().iter().map(|row| &row["size"]).collect()
}

#[test]
fn requests_are_counted_by_power_of_two_and_a_site_shows_its_commonest_sizes() {
    let (mut target, mut memleak) = Program::new("leak.c").start_traced(&[]);
    for command in ["leak 30 1508", "leak 5 300", "churn 200 1024"] {
        target.ask(command);
    }
    let report = memleak.finish();
    let requests = json!([
        { "from": 256, "to": 511, "count": 5 },
        { "from": 512, "to": 1023, "count": 0 },
        { "from": 1024, "to": 2047, "count": 230 },
    ]);
    assert_eq!(report["heap"]["sizes"]["requests"], requests);
    let site = report.heap().through("leak").only();
    assert_eq!(site["sizes"], json!([{ "size": 1508, "count": 30 }, { "size": 300, "count": 5 }]));
    let ages = site["ages"].as_array().unwrap();
    assert_eq!(ages.iter().map(|age| age["count"].as_u64().unwrap()).sum::<u64>(), 35);
}

/// A request that is not sampled takes the fast path, and a sampled one leaves it for the slow path.
#[test]
fn each_request_is_counted_once_under_sampling() {
    let mut target = Program::new("threads.c").start();
    let mut memleak = Memleak::attach(target.pid(), &["-s", "5", "--max-overhead", "off"]);
    // More threads in all than there are fast-path slots.
    for _ in 0..40 {
        target.ask("leak 30 50");
    }
    let report = memleak.finish();
    let smallest = &report["heap"]["sizes"]["requests"][0];
    assert_eq!(*smallest, json!({ "from": 16, "to": 31, "count": 40 * 30 * 50 }));
}

#[test]
fn the_leaked_size_is_growing_and_a_full_caches_is_not() {
    let mut target = Program::new("sizes.c").start();
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    let first = memleak.report();
    let last: Report = memleak.report_until("a growing size", |report| {
        // The verdict needs growth over time.
        for _ in 0..10 {
            target.ask("serve");
            thread::sleep(Duration::from_millis(50));
        }
        !growing(report).is_empty()
    });
    assert_eq!(growing(&last), [1508], "{last}");
    let row = &last["heap"]["sizes"]["growing"][0];
    assert_eq!(row["sites"], json!([last.heap().through("queue").only()["id"]]));
    let average =
        60.0 * row["count"].as_f64().unwrap() / last["window"]["seconds"].as_f64().unwrap();
    assert!((0.5..2.0).contains(&(row["blocks_per_minute"].as_f64().unwrap() / average)), "{row}");

    let folder = tempfile::tempdir().unwrap();
    let [old, new] = [("old.json", &first), ("new.json", &last)].map(|(name, report)| {
        let path = folder.path().join(name);
        fs::write(&path, Value::to_string(report)).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let diff = Memleak::run(&["diff", &old, &new, "--format", "json"]);
    assert_eq!(growing(&Report::parse(&diff.stdout)), [1508], "{}", diff.stderr);
    let text = Memleak::run(&["report", &new, "--sizes"]).stdout;
    assert!(text.contains("1,508 bytes"), "{text}");
}
