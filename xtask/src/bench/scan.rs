//! How fast `--scan` reads a target with a million traced blocks, and what it leaves behind.

use anyhow::{Context, Result, ensure};
use memleak_tests::{Process, Program};

use super::Bench;
use super::table::{Goal, Table};

const BLOCKS: u64 = 1_000_000;

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(
        "Scanning a list of 1,000,000 traced blocks",
        &[
            "Block size",
            "Seconds",
            "Target's MB a second",
            "Target",
            "Its resident KiB gained",
            "memleak's peak MB",
        ],
    );
    for size in bench.pick(&[1508][..], &[1508, 512, 48]) {
        let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&["--scan"]);
        target.ask(&format!("serve {BLOCKS} {size}"));
        let results = bench.alternate(&[()], |()| {
            let before = resident(&target)?.0;
            let report = memleak.report();
            let queue = report.heap().through("queue_packet").only();
            ensure!(queue.totals().1 == BLOCKS && queue["held_by"][0] == "send_queue", "{report}");
            let seconds = report["scan"]["seconds"].as_f64().context("there was no scan")?;
            // The heap is read twice, but counts once.
            Ok([seconds, before * 1024.0 / 1e6 / seconds, resident(&target)?.0 - before])
        })?;
        let [seconds, speed, gained] = &results[0];
        let peak = format!("{:.0}", resident(&memleak)?.1 * 1024.0 / 1e6);
        let (fast, gained) =
            (Goal::AtLeast(500.0).judge(speed.median()), Goal::AtMost(0.0).show(gained.median()));
        table.row(&[size, seconds, speed, &fast, &gained, &peak]);
    }
    table.print();
    Ok(())
}

/// A process's resident KiB, now and at their peak.
fn resident(process: &Process) -> Result<(f64, f64)> {
    let status = procfs::process::Process::new(process.pid().cast_signed())?.status()?;
    let (now, peak) = status.vmrss.zip(status.vmhwm).context("the process has exited")?;
    Ok((now as f64, peak as f64))
}
