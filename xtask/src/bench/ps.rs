//! What `memleak ps` costs on a host with 2,000 processes.

use anyhow::{Result, ensure};
use memleak_tests::{Memleak, Program, Target};
use procfs::process::Process;

use super::table::{Goal, Table};
use super::{Bench, alternate, timed};

const PROCESSES: usize = 2000;

pub fn run(bench: &Bench) -> Result<()> {
    // Growing ones cost more, since memleak reads more of a process whose size has changed.
    let growing = [0, 200, PROCESSES];
    let results = alternate(bench.pick(1, 3), &growing, |&growing| {
        let rates = (0..PROCESSES).map(|worker| if worker < growing { "12" } else { "0" });
        let _workers = Target::start(Program::new("workers.c").command().args(rates));
        let before = childrens_cpu_seconds()?;
        let (ended, seconds) = timed(|| Memleak::run(&["ps"]));
        ensure!(matches!(ended.code, Some(0 | 1)), "memleak failed: {}", ended.stderr);
        Ok([(childrens_cpu_seconds()? - before) / seconds * 100.0])
    })?;

    let mut table = Table::new(
        "`memleak ps` beside 2,000 processes, in percent of a core",
        &["Growing processes", "CPU", "Target"],
    );
    for (growing, [cpu]) in growing.iter().zip(&results) {
        table.row(&[growing, cpu, &Goal::AtMost(2.0).judge(cpu.median())]);
    }
    table.print();
    Ok(())
}

/// Of those that have been waited for.
fn childrens_cpu_seconds() -> Result<f64> {
    let stat = Process::myself()?.stat()?;
    Ok((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}
