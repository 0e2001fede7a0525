//! Real servers under full load on loopback, a turn at a time. A server keeps to one CPU and its
//! load to another, since what a request costs depends on where the two run.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use memleak_tests::{Nginx, Redis};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::shell::Run;

pub const PACKAGES: &[&str] = &["wrk", "redis-tools"];
const CONNECTIONS: &str = "32";

pub enum Server {
    /// With the requests that it serves in about a second.
    Redis(Redis, u64),
    Nginx(Nginx),
}

/// Latencies are in milliseconds.
pub struct Turn {
    pub cpu_micros_a_request: f64,
    pub p99: f64,
    pub p999: f64,
}

/// What a load generator reports.
struct Served {
    requests: f64,
    p99: f64,
    p999: f64,
}

impl Server {
    pub fn redis() -> Self {
        Self::Redis(Redis::start(), 100_000)
    }

    pub fn nginx() -> Self {
        Self::Nginx(Nginx::start(1, ""))
    }

    /// The process that does the work.
    pub fn pid(&self) -> u32 {
        match self {
            Self::Redis(redis, _) => redis.pid(),
            Self::Nginx(nginx) => nginx.workers()[0],
        }
    }

    /// About a second of load.
    pub fn turn(&self) -> Result<Turn> {
        self.load(1)()
    }

    /// A turn of about this length, which any thread may run.
    pub fn load(&self, seconds: u64) -> impl FnOnce() -> Result<Turn> + Send + use<> {
        let pid = self.pid();
        let (generate, port, amount): (fn(u16, u64) -> Result<Served>, _, _) = match self {
            Self::Redis(redis, requests) => (redis_benchmark, redis.port, seconds * requests),
            Self::Nginx(nginx) => (wrk, nginx.port, seconds),
        };
        move || {
            let mut own_cpu = CpuSet::new();
            own_cpu.set(cpus()?[0]);
            sched_setaffinity(Pid::from_raw(pid.cast_signed()), &own_cpu)?;
            let before = cpu_seconds(pid)?;
            let Served { requests, p99, p999 } = generate(port, amount)?;
            let cpu_micros_a_request = 1e6 * (cpu_seconds(pid)? - before) / requests;
            Ok(Turn { cpu_micros_a_request, p99, p999 })
        }
    }
}

/// One for the server and one for its load.
fn cpus() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    cpus.first_chunk().copied().context("this benchmark needs two CPUs")
}

fn generator(program: &str) -> Result<Command> {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &cpus()?[1].to_string(), program]);
    Ok(command)
}

/// With that of the threads and children that have ended.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = procfs::process::Process::new(pid as i32)?.stat()?;
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the locals that they are given.
    let read = unsafe {
        libc::clock_getcpuclockid(stat.pid, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "process {pid} has ended");
    let children = (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9 + children)
}

fn redis_benchmark(port: u16, requests: u64) -> Result<Served> {
    let output = generator("redis-benchmark")?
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

fn wrk(port: u16, seconds: u64) -> Result<Served> {
    let script = tempfile::NamedTempFile::new()?;
    let report = "print(run.requests, latency:percentile(99), latency:percentile(99.9))";
    fs::write(&script, format!("function done(run, latency) {report} end"))?;
    let output = generator("wrk")?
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
