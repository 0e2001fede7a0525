//! What the mmap, brk and faults views cost together: the target, the rest of its host, and memleak.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use memleak_tests::{Memleak, Program, Target};

use super::excess::{Excess, order};
use super::load::{self, Server, cpu_seconds};
use super::samples::{Samples, figure};
use super::table::{Goal, Table};
use super::{Bench, timed};
use crate::debian;

const VIEWS: &[&str] = &["--mode", "mmap,brk,faults"];

pub fn run(bench: &Bench) -> Result<()> {
    servers(bench)?;
    operations(bench)?;
    upkeep(bench)
}

fn servers(bench: &Bench) -> Result<()> {
    debian::install(load::PACKAGES)?;
    let mut table = Table::new(
        "The three region views on servers under load, in CPU µs a request",
        &["Server", "Untraced", "Traced", "% more", "Target"],
    );
    for (name, server) in [("redis-server", Server::redis()), ("nginx worker", Server::nginx())] {
        server.turn()?;
        let (mut samples, mut excess) = (<[Samples; 2]>::default(), Excess::default());
        let mut memleak = None;
        for pair in 0..bench.pick(12, 40) {
            let mut costs = [0.0; 2];
            for traced in order(pair) {
                if !traced {
                    memleak.take().as_mut().map(Memleak::finish);
                } else if memleak.is_none() {
                    memleak = Some(Memleak::attach(server.pid(), VIEWS));
                }
                costs[usize::from(traced)] = server.turn()?.cpu_micros_a_request;
            }
            samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.push(cost));
            excess.push(costs[0], costs[1]);
        }
        let verdict = Goal::AtMost(3.0).judge(excess.percent());
        table.row(&[&name, &samples[0], &samples[1], &excess, &verdict]);
    }
    table.print();
    Ok(())
}

fn operations(bench: &Bench) -> Result<()> {
    let program = Program::new("region_costs.c");
    let time = |target: &mut Target, command, count: u64| {
        target.ask(&format!("{command} {count}")) as f64 / count as f64
    };
    let variants: [Option<&[&str]>; 3] = [None, Some(&[]), Some(&["--syscall-hooks=tracepoints"])];
    let results = bench.alternate(&variants, |flags| {
        let (mut target, mut bystander) = (program.start(), program.start());
        let memleak = flags.map(|flags| Memleak::attach(target.pid(), &[VIEWS, flags].concat()));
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
        &["To", "Untraced", "While tracing", "Added", "Added through tracepoints"],
    );
    for (row, name) in names.iter().enumerate() {
        let [untraced, traced, fallback] = [0, 1, 2].map(|variant| &results[variant][row]);
        let added = |samples: &Samples| figure(samples.median() - untraced.median());
        table.row(&[name, untraced, traced, &added(traced), &added(fallback)]);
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
