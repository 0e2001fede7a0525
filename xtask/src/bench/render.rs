//! How long each output takes for a snapshot of very many sites, from reading it to the file.

use std::fs;

use anyhow::{Result, ensure};
use memleak_tests::Memleak;
use serde_json::{Value, json};

use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, timed};

const SITES: usize = 50_000;
const FRAMES: usize = 30_000;
const FORMATS: [&str; 7] = ["text", "json", "folded", "flamegraph", "pprof", "html", "prometheus"];

pub fn run(bench: &Bench) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = |name: &str| format!("{}/{name}", directory.path().display());
    let input = path("snapshot.json");
    fs::write(&input, snapshot().to_string())?;
    let results = bench.alternate(&FORMATS, |format| {
        let output = path(format);
        let (ended, seconds) =
            timed(|| Memleak::run(&["report", &input, "--format", format, "--output", &output]));
        ensure!(ended.code == Some(0), "memleak failed: {}", ended.stderr);
        Ok([seconds, fs::metadata(output)?.len() as f64 / 1e6])
    })?;

    let mut table = Table::new(
        "Reading and rendering 50,000 sites, 20 to 40 frames deep",
        &["Format", "Seconds", "Target", "Output, MB"],
    );
    for (format, [seconds, size]) in FORMATS.iter().zip(&results) {
        let in_time = Goal::AtMost(3.0).judge(seconds.median());
        table.row(&[format, seconds, &in_time, &figure(size.median())]);
    }
    table.print();
    Ok(())
}

/// A large C++ service: long names, stacks that share their outer frames, and a few heavy sites.
fn snapshot() -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let frame = |n: usize| {
        json!({
            "function": format!("service::part{}::Handler{}::process_request", n % 40, n / 3),
            "file": format!("src/part{}/handler{}.cc", n % 40, n / 3), "line": n % 900,
            "module": 0, "offset": format!("{:#x}", n * 16), "inlined": n % 5 == 4, "guessed": false,
        })
    };
    let mut stacks = vec![Vec::from_iter(0..20)];
    while stacks.len() < SITES {
        let mut stack = stacks[random.usize(..stacks.len())].clone();
        let depth = random.usize(20..=40);
        stack.truncate(random.usize(4..depth));
        stack.resize_with(depth, || random.usize(..FRAMES));
        stacks.push(stack);
    }
    let (mut total_bytes, mut total_count) = (0, 0);
    let site = |(rank, mut stack): (usize, Vec<usize>)| {
        stack.reverse();
        let (id, count) = (format!("{:016x}", random.u64(..)), 1 + 100_000 / (rank + 1));
        let bytes = count * random.usize(16..2000);
        (total_bytes, total_count) = (total_bytes + bytes, total_count + count);
        json!({
            "id": id, "key": id, "stack": stack, "truncated": false, "bytes": bytes, "count": count,
            "allocated_bytes": bytes * 3, "allocated_count": count * 3, "peak_bytes": bytes,
            "net_bytes": bytes, "delta_bytes": bytes / 10, "bytes_per_second": bytes as f64 / 600.0,
            "verdict": if rank < 5 { "growing" } else { "stable" },
            "evidence": format!("gained {bytes} B in 10 min"),
            "ages": [{ "under_seconds": 600, "bytes": bytes, "count": count }],
            "sizes": [{ "size": bytes / count, "count": count }],
        })
    };
    let sites: Value = stacks.into_iter().enumerate().map(site).collect();
    json!({
        "format": "memleak", "version": 1, "kind": "snapshot", "run_id": "1", "host": "bench", "boot_id": "1",
        "window": { "start": "2026-01-01T00:00:00.000Z", "seconds": 600.0 },
        "target": { "name": "service", "processes": [] },
        "modules": [{ "path": "/usr/bin/service", "build_id": "00" }],
        "frames": (0..FRAMES).map(frame).collect::<Value>(),
        "heap": {
            "exact": true, "method": "every-call", "coverage": 1.0, "dropped": {},
            "bytes": total_bytes, "count": total_count, "sites_omitted": 0, "sites": sites,
        },
    })
}
