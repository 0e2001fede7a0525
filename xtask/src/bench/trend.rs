//! How long `trend` takes over a month of five-minute snapshots, and over ten months.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use memleak_tests::Memleak;
use serde_json::{Value, json};

use super::reports::peak_resident;
use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, timed};
use crate::shell::Run;

const MONTH: usize = 8640;
const SITES: usize = 500;
const FRAMES: usize = 1500;
/// Snapshots differ in their headers, and take their sites from this many variations.
const BODIES: usize = 31;

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(
        "trend over snapshots of 500 sites",
        &["Snapshots", "JSON, MB", "Seconds", "Target", "Peak resident, MB"],
    );
    for months in bench.pick(&[1][..], &[1, 10]) {
        let store = tempfile::tempdir()?;
        let json_bytes = fill(store.path(), months * MONTH)?;
        // Ten months take too long to be read several times.
        let (seconds, resident, shown) = if *months == 1 {
            let [seconds, resident] = bench.alternate(&[()], |()| measure(store.path()))?.remove(0);
            (seconds.median(), resident.median(), seconds.to_string())
        } else {
            let [seconds, resident] = measure(store.path())?;
            (seconds, resident, figure(seconds))
        };
        table.row(&[
            &figure((months * MONTH) as f64),
            &figure(json_bytes as f64 / 1e6),
            &shown,
            &Goal::AtMost(10.0 * *months as f64).judge(seconds),
            &Goal::AtMost(200.0 * *months as f64).show(resident),
        ]);
    }
    table.print();
    Ok(())
}

/// Seconds, and megabytes.
fn measure(store: &Path) -> Result<[f64; 2]> {
    let mut command = Memleak::command();
    command.arg("trend").arg(store).args(["--format", "json"]).stdout(Stdio::piped());
    let mut trend = command.spawn()?;
    let mut output = trend.stdout.take().context("no pipe")?;
    // The report is larger than a pipe, so the process is still there to be asked for its peak.
    let mut report = vec![0];
    let (started, seconds) = timed(|| output.read_exact(&mut report));
    let resident = peak_resident(trend.id());
    output.read_to_end(&mut report)?;
    ensure!(trend.wait()?.code() == Some(1) && started.is_ok(), "trend found nothing");
    let report: Value = serde_json::from_slice(&report)?;
    let verdicts = [0, 1].map(|place| &report["heap"]["sites"][place]["verdict"]);
    ensure!(
        verdicts[0] == "growing" && verdicts[1] != "growing",
        "the one leak was not found alone"
    );
    Ok([seconds, resident? as f64 / 1e6])
}

/// Writes the snapshots, and returns their size unpacked. Each is two gzip members, so that the
/// large one need not be compressed anew for every file.
fn fill(store: &Path, snapshots: usize) -> Result<usize> {
    let (mut rng, mut total) = (fastrand::Rng::with_seed(1), 0);
    let scratch = tempfile::tempdir()?;
    for number in 0..BODIES {
        let text = body(number).to_string().split_off(1);
        total += text.len() * snapshots / BODIES;
        fs::write(scratch.path().join(number.to_string()), text)?;
    }
    for number in 0..snapshots {
        fs::write(store.join(format!("{number:06}.json")), header(number))?;
    }
    Command::new("gzip").arg("-r").args([scratch.path(), store]).run()?;
    let bodies = (0..BODIES).map(|number| fs::read(scratch.path().join(format!("{number}.gz"))));
    let bodies = bodies.collect::<Result<Vec<_>, _>>()?;
    for number in 0..snapshots {
        let mut file =
            File::options().append(true).open(store.join(format!("{number:06}.json.gz")))?;
        file.write_all(&bodies[rng.usize(..BODIES)])?;
    }
    Ok(total)
}

/// The start of an object, which [`body`] without its brace completes.
fn header(number: usize) -> String {
    let (minutes, days) = (number * 5 % 1440, number * 5 / 1440);
    // Months of 28 days leave a gap now and then, which does no harm.
    let (month, day, hour, minute) = (1 + days / 28, 1 + days % 28, minutes / 60, minutes % 60);
    format!(
        r#"{{"format":"memleak","version":1,"kind":"snapshot","run_id":"{number}","host":"web-3","boot_id":"b",
        "window":{{"start":"2026-{month:02}-{day:02}T{hour:02}:{minute:02}:00.000Z","seconds":60.0}},
        "target":{{"name":"api","processes":[{{"pid":7,"started":"2025-12-01T00:00:00.000Z","exit":null}}]}},"#
    )
}

/// One leak among sites that swing, with everything that `record` writes of them.
fn body(variation: usize) -> Value {
    let mut rng = fastrand::Rng::with_seed(variation as u64);
    let frames = (0..FRAMES).map(|frame| {
        json!({
            "function": format!("service::module_{}::handle_{frame}", frame % 40),
            "file": format!("src/module_{}.rs", frame % 40), "line": frame % 700 + 1, "module": 0,
            "offset": format!("{:#x}", 0x10000 + frame * 371), "inlined": false, "guessed": false,
        })
    });
    let sites = (0..SITES).map(|site| {
        let (count, size) = (rng.u64(50..5000), 16 * (site as u64 + 1));
        // Over the variations, the swings of each site cancel.
        let swing = ((variation + site) % BODIES) as i64 - BODIES as i64 / 2;
        let (net, verdict, pattern) =
            if site == 0 { (60_000, "growing", "climbing") } else { (swing * size as i64, "turnover", "replacing") };
        let (hash, rate) = (xxhash_rust::xxh3::xxh3_64(&site.to_le_bytes()), net as f64 / 60.0);
        let ages = [1, 10, 60].map(|under| json!({"under_seconds": under, "bytes": count * size / 3, "count": count / 3}));
        json!({
            "id": format!("{hash:016x}"), "key": format!("{:016x}", !hash), "truncated": false,
            "stack": Vec::from_iter((0..16).map(|depth| (site * 3 + depth * depth * 7) % FRAMES)),
            "bytes": count * size, "count": count, "peak_bytes": count * size, "delta_bytes": null,
            "allocated_bytes": count * size * 9, "allocated_count": count * 9, "net_bytes": net,
            "verdict": verdict, "pattern": pattern, "bytes_per_second": rate.round(),
            "bytes_per_second_low": rate.round() - 2.0625, "bytes_per_second_high": rate.round() + 2.0625,
            "evidence": format!("its {count} KiB took the place of older blocks: net {net} B"),
            "ages": ages, "sizes": [{"size": size, "count": count}],
            "unreferenced_bytes": null, "held_by": null,
        })
    });
    json!({
        "modules": [{"path": "/usr/bin/api", "build_id": "00"}],
        "frames": Vec::from_iter(frames),
        "heap": {
            "exact": true, "method": "every-call", "coverage": 1.0, "dropped": {},
            "bytes": 0, "count": 0, "sites_omitted": 0, "sites": Vec::from_iter(sites),
        },
    })
}
