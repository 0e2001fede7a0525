//! What the default budget costs real servers under full load, and the rest of their host.

use anyhow::Result;
use memleak_tests::{Memleak, Program, Redis, Signal, Target};

use super::excess::{Excess, order};
use super::load::{self, Server};
use super::samples::Samples;
use super::table::{Goal, Table};
use super::{Bench, peers};
use crate::debian;

const CROWD: u32 = 500;

/// CPU time for a request, its p99 and p99.9 latency, and a bystander's p99 and longest fork.
type Figures = [f64; 5];

#[derive(Default)]
struct Row {
    figures: [Samples; 5],
    excess: Excess,
}

impl Row {
    fn add(&mut self, figures: Figures) {
        self.figures.iter_mut().zip(figures).for_each(|(samples, figure)| samples.push(figure));
    }

    fn add_pair(&mut self, untraced: Figures, traced: Figures) {
        self.add(traced);
        self.excess.push(untraced[0], traced[0]);
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    debian::install(load::PACKAGES)?;
    let mut bystander = Program::new("bystander.c").start();
    bystander.ask(&format!("crowd {CROWD}"));
    // bcc cannot trace jemalloc, so for it redis runs on glibc's malloc.
    let for_bcc = || Server::Redis(Redis::preloading("libc.so.6"), 30_000);
    compare(bench, "redis-server under redis-benchmark", Server::redis, for_bcc, &mut bystander)?;
    compare(bench, "nginx under wrk", Server::nginx, Server::nginx, &mut bystander)
}

fn compare(
    bench: &Bench,
    title: &str,
    start: fn() -> Server,
    start_for_bcc: fn() -> Server,
    bystander: &mut Target,
) -> Result<()> {
    let [mut none, mut ours, mut bcc, mut heaptrack] = <[Row; 4]>::default();
    for _ in 0..bench.rounds() {
        for [untraced, traced] in memleak_pairs(&start(), bench.pick(4, 16), bystander)? {
            none.add(untraced);
            ours.add_pair(untraced, traced);
        }
        let (attach_bcc, folder) = (|pid| peers::bcc(pid, &[], peers::NEVER), tempfile::tempdir()?);
        let attach_heaptrack = |pid| peers::heaptrack(pid, folder.path());
        let others: [(_, _, &dyn Fn(u32) -> _); 2] =
            [(&mut bcc, start_for_bcc, &attach_bcc), (&mut heaptrack, start, &attach_heaptrack)];
        for (row, start, attach) in others {
            let server = start();
            server.turn()?;
            let untraced = turn(&server, bystander)?;
            let _peer = attach(server.pid())?;
            row.add_pair(untraced, turn(&server, bystander)?);
        }
    }

    let mut table = Table::new(
        &format!("{title}, beside {CROWD} other processes"),
        &[
            "Tracer",
            "CPU µs a request",
            "% more",
            "p99 ms",
            "p99.9 ms",
            "A bystander's fork: p99 ms",
            "longest",
        ],
    );
    let judged = format!("{} ({})", ours.excess, Goal::AtMost(5.0).judge(ours.excess.percent()));
    for (name, row, more) in [
        ("none", &none, String::new()),
        ("memleak", &ours, judged),
        ("bcc memleak", &bcc, bcc.excess.to_string()),
        ("heaptrack", &heaptrack, heaptrack.excess.to_string()),
    ] {
        let [cpu, p99, p999, fork_p99, fork_most] = &row.figures;
        table.row(&[&name, cpu, &more, p99, p999, fork_p99, fork_most]);
    }
    table.print();
    Ok(())
}

/// Untraced and traced turns of one server. For the untraced ones memleak is suspended, which takes
/// out every probe and earns it no credit.
fn memleak_pairs(
    server: &Server,
    pairs: usize,
    bystander: &mut Target,
) -> Result<Vec<[Figures; 2]>> {
    let mut memleak = Memleak::attach(server.pid(), &[]);
    // It traces the first calls of a load in full. A longer run would not notice them.
    server.turn()?;
    server.turn()?;
    let mut running = true;
    let pair = |pair| {
        let mut figures = [Figures::default(); 2];
        for traced in order(pair) {
            match (std::mem::replace(&mut running, traced), traced) {
                (true, false) => memleak.suspend(),
                (false, true) => memleak.signal(Signal::CONT),
                _ => {}
            }
            figures[usize::from(traced)] = turn(server, bystander)?;
        }
        Ok(figures)
    };
    (0..pairs).map(pair).collect()
}

fn turn(server: &Server, bystander: &mut Target) -> Result<Figures> {
    bystander.send("forks");
    let turn = server.turn()?;
    let longest_fork = bystander.ask("p99") as f64;
    let p99_fork = bystander.answer() as f64;
    Ok([turn.cpu_micros_a_request, turn.p99, turn.p999, p99_fork / 1e3, longest_fork / 1e3])
}
