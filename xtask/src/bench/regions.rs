//! What the mmap, brk and faults views cost together: the target, the rest of its host, and memleak.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use memleak_tests::{Memleak, Nginx, Program, Redis, Target};

use super::samples::figure;
use super::servers::{Served, cpu_seconds, redis_benchmark, wrk};
use super::table::{Goal, Table};
use super::{Bench, timed};
use crate::debian;

const VIEWS: &[&str] = &["--mode", "mmap,brk,faults"];
const UNTRACED_AND_TRACED: [bool; 2] = [false, true];

pub fn run(bench: &Bench) -> Result<()> {
    servers(bench)?;
    operations(bench)?;
    upkeep(bench)
}

fn servers(bench: &Bench) -> Result<()> {
    debian::install(&["wrk", "redis-tools"])?;
    let mut table = Table::new(
        "The three region views on servers under load, in CPU µs a request",
        &["Server", "Untraced", "Traced", "% more"],
    );
    let mut row = |name: &str, pid: u32, load: &dyn Fn() -> Result<Served>| {
        load()?;
        let results = bench.alternate(&UNTRACED_AND_TRACED, |&traced| {
            let _memleak = traced.then(|| Memleak::attach(pid, VIEWS));
            let before = cpu_seconds(pid)?;
            let requests = load()?.requests;
            Ok([1e6 * (cpu_seconds(pid)? - before) / requests])
        })?;
        let [untraced, traced] = results.as_flattened() else { unreachable!() };
        let more = Goal::AtMost(3.0).show(100.0 * (traced.over(untraced) - 1.0));
        table.row(&[&name, untraced, traced, &more]);
        anyhow::Ok(())
    };
    let seconds = bench.pick(2, 4);
    let redis = Redis::start();
    row("redis-server", redis.pid(), &|| redis_benchmark(redis.port, seconds * 100_000))?;
    let nginx = Nginx::start(1, "");
    row("nginx worker", nginx.workers()[0], &|| wrk(nginx.port, seconds))?;
    table.print();
    Ok(())
}

fn operations(bench: &Bench) -> Result<()> {
    let program = Program::new("region_costs.c");
    let time = |target: &mut Target, command, count: u64| {
        target.ask(&format!("{command} {count}")) as f64 / count as f64
    };
    let results = bench.alternate(&UNTRACED_AND_TRACED, |&traced| {
        let (mut target, mut bystander) = (program.start(), program.start());
        let memleak = traced.then(|| Memleak::attach(target.pid(), VIEWS));
        let figures = [
            time(&mut bystander, "call", 2_000_000),
            time(&mut bystander, "touch", 50_000),
            time(&mut target, "call", 2_000_000),
            time(&mut target, "cycle", 20_000),
            time(&mut target, "touch", 50_000),
        ];
        if let Some(report) = memleak.map(|mut memleak| memleak.finish()) {
            let touched = report.view("faults").through("touch").totals().1;
            ensure!(touched >= 50_000, "memleak missed page faults:\n{report}");
        }
        Ok(figures)
    })?;
    let names = [
        "a system call, in another process",
        "a page fault, in another process",
        "a system call, in the target",
        "an mmap and its munmap, in the target",
        "a page fault, in the target",
    ];
    let mut table = Table::new(
        "What the three region views add, in ns",
        &["To", "Untraced", "While tracing", "Added"],
    );
    for (name, (untraced, traced)) in names.iter().zip(results[0].iter().zip(&results[1])) {
        table.row(&[name, untraced, traced, &figure(traced.median() - untraced.median())]);
    }
    table.print();
    Ok(())
}

/// The pages are checked again and again, since nothing announces that one has been given back.
fn upkeep(bench: &Bench) -> Result<()> {
    let gibibytes = bench.pick(1, 4);
    let mut target = Program::new("region_costs.c").start();
    let mut memleak = Memleak::attach(target.pid(), VIEWS);
    let step = (256 << 20) / rustix::param::page_size();
    for _ in 0..4 * gibibytes {
        target.ask(&format!("touch {step}"));
        memleak.report();
    }
    let quiet = Duration::from_secs(bench.pick(2, 3));
    let results = bench.alternate(&[()], |()| {
        let before = cpu_seconds(memleak.pid())?;
        thread::sleep(quiet);
        let share = (cpu_seconds(memleak.pid())? - before) / quiet.as_secs_f64();
        Ok([100.0 * share, 1e3 * timed(|| memleak.report()).1])
    })?;
    let [share, report] = &results[0];
    let mut table = Table::new(
        &format!("Keeping track of {gibibytes} GiB of touched pages"),
        &["% of a core between reports", "Target", "A report, in ms"],
    );
    table.row(&[share, &Goal::AtMost(1.0).judge(share.median()), report]);
    table.print();
    Ok(())
}
