//! What the default budget costs real servers under full load, and the rest of their host.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use memleak_tests::{Memleak, Nginx, Program, Redis, Target};

use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, peers};
use crate::debian;
use crate::shell::Run;

const CROWD: u32 = 500;
const CONNECTIONS: &str = "32";

#[derive(Clone, Copy)]
enum Tracer {
    None,
    Memleak,
    Bcc,
    Heaptrack,
}

const TRACERS: [(&str, Tracer); 4] = [
    ("none", Tracer::None),
    ("memleak", Tracer::Memleak),
    ("bcc memleak", Tracer::Bcc),
    ("heaptrack", Tracer::Heaptrack),
];

/// What a load generator reports. Latencies are in milliseconds.
pub struct Served {
    pub requests: f64,
    p99: f64,
    p999: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    debian::install(&["wrk", "redis-tools"])?;
    let mut bystander = Program::new("bystander.c").start();
    bystander.ask(&format!("crowd {CROWD}"));
    // Long enough to hold many bursts. The other tools cost the same at every moment.
    let seconds = |tracer| match tracer {
        Tracer::None | Tracer::Memleak => bench.pick(3, 5),
        Tracer::Bcc | Tracer::Heaptrack => 2,
    };
    compare(bench, "redis-server under redis-benchmark", |tracer| {
        // bcc cannot trace jemalloc, so for it redis runs on glibc's malloc.
        let bcc = matches!(tracer, Tracer::Bcc);
        let redis = if bcc { Redis::preloading("libc.so.6") } else { Redis::start() };
        let requests = seconds(tracer) * if bcc { 10_000 } else { 100_000 };
        measure(tracer, redis.pid(), &mut bystander, || redis_benchmark(redis.port, requests))
    })?;
    compare(bench, "nginx under wrk", |tracer| {
        let nginx = Nginx::start(1, "");
        measure(tracer, nginx.workers()[0], &mut bystander, || wrk(nginx.port, seconds(tracer)))
    })
}

fn compare(
    bench: &Bench,
    title: &str,
    mut run: impl FnMut(Tracer) -> Result<[f64; 5]>,
) -> Result<()> {
    let results = bench.alternate(&TRACERS, |&(_, tracer)| run(tracer))?;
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
    for ((name, tracer), [cpu, p99, p999, fork_p99, fork_most]) in TRACERS.iter().zip(&results) {
        let more = 100.0 * (cpu.over(&results[0][0]) - 1.0);
        let more = match tracer {
            Tracer::None => String::new(),
            Tracer::Memleak => Goal::AtMost(5.0).show(more),
            Tracer::Bcc | Tracer::Heaptrack => figure(more),
        };
        table.row(&[name, cpu, &more, p99, p999, fork_p99, fork_most]);
    }
    table.print();
    Ok(())
}

/// The tracer attaches to an idle server and then the load begins, which is memleak's dearest case:
/// it traces the first calls in full. They are left out, as they would be from a longer run.
fn measure(
    tracer: Tracer,
    pid: u32,
    bystander: &mut Target,
    load: impl Fn() -> Result<Served>,
) -> Result<[f64; 5]> {
    let (_memleak, _peer) = match tracer {
        Tracer::None => (None, None),
        Tracer::Memleak => (Some(Memleak::attach(pid, &[])), None),
        Tracer::Bcc => (None, Some(peers::bcc(pid, &[])?)),
        Tracer::Heaptrack => (None, Some(peers::heaptrack(pid)?)),
    };
    if matches!(tracer, Tracer::None | Tracer::Memleak) {
        load()?;
    }
    bystander.send("forks");
    let before = cpu_seconds(pid)?;
    let served = load()?;
    let cpu = cpu_seconds(pid)? - before;
    let longest_fork = bystander.ask("p99") as f64;
    let p99_fork = bystander.answer() as f64;
    Ok([1e6 * cpu / served.requests, served.p99, served.p999, p99_fork / 1e3, longest_fork / 1e3])
}

/// Of the threads that the process has now.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let tasks = procfs::process::Process::new(pid as i32)?.tasks()?;
    Ok(tasks
        .filter_map(|task| task.ok()?.schedstat().ok())
        .map(|stat| stat.sum_exec_runtime as f64 / 1e9)
        .sum())
}

pub fn redis_benchmark(port: u16, requests: u64) -> Result<Served> {
    let output = Command::new("redis-benchmark")
        .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-c", CONNECTIONS])
        .args(["-t", "set", "-r", "10000", "-d", "64", "-n", &requests.to_string()])
        .read()?;
    // Such as "99.219% <= 0.807 milliseconds (cumulative count 99226)".
    let percentile = |wanted: f64| {
        let found = output.lines().find_map(|line| {
            let (share, rest) = line.split_once("% <= ")?;
            (share.parse::<f64>().ok()? >= wanted).then(|| rest.split(' ').next()?.parse().ok())?
        });
        found.with_context(|| format!("redis-benchmark gave no percentiles:\n{output}"))
    };
    Ok(Served { requests: requests as f64, p99: percentile(99.0)?, p999: percentile(99.9)? })
}

pub fn wrk(port: u16, seconds: u64) -> Result<Served> {
    let script = tempfile::NamedTempFile::new()?;
    let report = "print(run.requests, latency:percentile(99), latency:percentile(99.9))";
    fs::write(&script, format!("function done(run, latency) {report} end"))?;
    let output = Command::new("wrk")
        .args(["-t", "1", "-c", CONNECTIONS, "-d", &seconds.to_string(), "-s"])
        .arg(script.path())
        .arg(format!("http://127.0.0.1:{port}/index.html"))
        .read()?;
    let figures = output.lines().last().unwrap_or_default().split_whitespace();
    match figures.map(str::parse).collect::<Result<Vec<f64>, _>>().as_deref() {
        Ok(&[requests, p99, p999]) => Ok(Served { requests, p99: p99 / 1e3, p999: p999 / 1e3 }),
        _ => anyhow::bail!("wrk gave no figures:\n{output}"),
    }
}
