//! memleak's own CPU use and memory, over a long trace of a busy service.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memleak_tests::{Memleak, Program};

use super::Bench;
use super::load::cpu_seconds;
use super::samples::figure;
use super::table::{Goal, Table};

pub fn run(bench: &Bench) -> Result<()> {
    let seconds = bench.pick(30, 900);
    let mut service = Program::new("service.c").start();
    service.ask("serve 1 250000 0");
    let mut memleak = Memleak::start(Memleak::command().args(["-p", &service.pid().to_string()]));
    let (pid, start) = (memleak.pid(), Instant::now());
    let mut after = |seconds| -> Result<[f64; 3]> {
        while start.elapsed() < Duration::from_secs(seconds) {
            memleak.line();
        }
        let status = procfs::process::Process::new(pid as i32)?.status()?;
        let resident = status.vmrss.context("memleak has ended")? as f64 * 1024.0 / 1e6;
        Ok([start.elapsed().as_secs_f64(), cpu_seconds(pid)?, resident])
    };
    // By then the symbols are loaded.
    let (first, last) = (after(seconds / 5)?, after(seconds)?);

    let mut table =
        Table::new(&format!("memleak itself, over {seconds} s"), &["Measure", "Figure"]);
    let cpu = 100.0 * (last[1] - first[1]) / (last[0] - first[0]);
    table.row(&[&"CPU, % of a core", &Goal::AtMost(2.0).show(cpu)]);
    table.row(&[&"resident MB, a fifth of the way in", &figure(first[2])]);
    table.row(&[
        &"its growth from then on, %",
        &Goal::AtMost(5.0).show(100.0 * (last[2] / first[2] - 1.0)),
    ]);
    table.print();
    Ok(())
}
