//! What a report over millions of live blocks takes, in time and in memleak's own memory.

use std::fs;

use anyhow::{Context, Result, ensure};
use memleak_tests::{Memleak, Program};

use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, timed};

const MILLION: u64 = 1_000_000;

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(
        "A report over many live blocks",
        &["Blocks", "Seconds", "Target", "memleak's peak resident MB", "Kernel maps, MB"],
    );
    for &millions in bench.pick(&[1][..], &[1, 10]) {
        let blocks = millions * MILLION;
        let mut target = Program::new("leak.c").start();
        let limit = (2 * blocks).to_string();
        let mut memleak = Memleak::attach(target.pid(), &["--exact", "--max-blocks", &limit]);
        // A million at a time, to stay within the harness's patience.
        for _ in 0..millions {
            target.ask(&format!("leak {MILLION} 24"));
        }
        let results = bench.alternate(&[()], |()| {
            let (report, seconds) = timed(|| memleak.report());
            ensure!(report.heap().totals().1 == blocks, "blocks are missing:\n{report}");
            Ok([seconds])
        })?;
        let [seconds] = &results[0];
        let in_time = Goal::AtMost(millions as f64).judge(seconds.median());
        let resident = peak_resident(memleak.pid())? as f64 / 1e6;
        let resident = match millions {
            1 => Goal::AtMost(100.0).show(resident),
            _ => figure(resident),
        };
        let kernel = figure(map_bytes(memleak.pid())? as f64 / 1e6);
        table.row(&[&figure(blocks as f64), seconds, &in_time, &resident, &kernel]);
    }
    table.print();
    Ok(())
}

pub fn peak_resident(pid: u32) -> Result<u64> {
    let status = procfs::process::Process::new(pid as i32)?.status()?;
    Ok(status.vmhwm.context("memleak has ended")? * 1024)
}

/// What the kernel says the process's BPF maps take. One map may be open more than once.
fn map_bytes(pid: u32) -> Result<u64> {
    let mut maps = std::collections::BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let info = fs::read_to_string(entry?.path()).unwrap_or_default();
        let field =
            |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        maps.extend(field("map_id:").zip(field("memlock:")) as Option<(u64, u64)>);
    }
    Ok(maps.values().sum())
}
