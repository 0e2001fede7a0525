//! What a census takes, against merely reading the same memory, and what it costs a busy redis.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use memleak_tests::{Memleak, Program, Redis, Report, Target, workspace};
use procfs::process::{MMapPath, Process};

use super::excess::{Excess, order};
use super::load::{self, Server};
use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, timed};
use crate::debian;
use crate::shell::Run;

const CHUNK_BYTES: u64 = 48;
const LARGE_BYTES: u64 = 1 << 30;
const SMALL_BYTES: u64 = LARGE_BYTES / 10;
/// What memleak may take whatever the heap's size.
const MAX_BASE_MB: f64 = 64.0;
const PYTHON_OBJECTS: u64 = 10_000_000;
const REDIS_KEYS: u32 = 200_000;

#[derive(Clone, Copy)]
enum Work {
    Read,
    Count,
    Holders,
}

pub fn run(bench: &Bench) -> Result<()> {
    debian::install(&[load::PACKAGES, &["time"]].concat())?;
    lists(bench)?;
    python(bench)?;
    redis(bench)
}

fn lists(bench: &Bench) -> Result<()> {
    let mut counts = Table::new(
        "Counting a list of 48-byte chunks",
        &["List", "Merely reading, s", "Counting, s", "Times as long", "Peak MB"],
    );
    let mut searches = Table::new(
        "The same with holders",
        &["List", "Seconds", "Times as long as reading", "Seconds a GiB", "Peak MB"],
    );
    let mut in_order = Vec::new();
    for (bytes, shuffled) in [(SMALL_BYTES, false), (LARGE_BYTES, false), (SMALL_BYTES, true)] {
        let (mut target, nodes) = (Program::new("long_list.c").start(), bytes / CHUNK_BYTES);
        target.ask(&format!("{} {nodes}", if shuffled { "shuffle" } else { "link" }));
        let variants = [Work::Read, Work::Count, Work::Holders];
        let results = bench.alternate(&variants, |&work| measure(work, target.pid(), nodes))?;
        let ([read, _], [count, count_mb], [search, search_mb]) =
            (&results[0], &results[1], &results[2]);

        let name =
            format!("{} MiB, {}", bytes >> 20, if shuffled { "shuffled" } else { "in order" });
        let ratio = Goal::AtMost(3.0).show(count.over(read));
        counts.row(&[
            &name,
            read,
            count,
            &ratio,
            &Goal::AtMost(MAX_BASE_MB).show(count_mb.median()),
        ]);
        let pace = Goal::AtMost(10.0).show(search.median() * f64::from(1 << 30) / bytes as f64);
        let max_mb = (MAX_BASE_MB + 0.05 * bytes as f64 / 1e6).floor();
        let peak = Goal::AtMost(max_mb).show(search_mb.median());
        searches.row(&[&name, search, &figure(search.over(read)), &pace, &peak]);
        in_order.extend((!shuffled).then(|| search.clone()));
    }
    counts.print();
    searches.print();
    let scaling = Goal::AtMost(12.0).show(in_order[1].over(&in_order[0]));
    println!("\nTen times the heap, in order, takes this many times as long: {scaling}.");
    Ok(())
}

fn python(bench: &Bench) -> Result<()> {
    let script = workspace::sources().join("runtime/main.py");
    let mut target = Target::start(Command::new("/usr/bin/python3").arg(script));
    target.ask(&format!("orders {PYTHON_OBJECTS}"));
    let results = bench.alternate(&[&["--no-holders"][..], &[]], |flags| {
        let (counted, seconds) = timed(|| census(target.pid(), flags));
        let (json, peak_mb) = counted?;
        let first = &Report::parse(&json)["census"]["groups"][0];
        ensure!(first["count"] == PYTHON_OBJECTS, "the objects are not the first group: {first}");
        Ok([seconds, peak_mb])
    })?;
    let ([count, count_mb], [search, search_mb]) = (&results[0], &results[1]);
    let mut table = Table::new("Ten million Python objects", &["Work", "Seconds", "Peak MB"]);
    let (count, count_mb) =
        (Goal::AtMost(3.0).show(count.median()), Goal::AtMost(MAX_BASE_MB).show(count_mb.median()));
    table.row(&[&"Counting", &count, &count_mb]);
    table.row(&[&"With holders", search, search_mb]);
    table.print();
    Ok(())
}

/// Seconds, and memleak's peak resident MB.
fn measure(work: Work, pid: u32, nodes: u64) -> Result<[f64; 2]> {
    let (flags, holder) = match work {
        Work::Read => return Ok([read_heap(pid)?, 0.0]),
        Work::Count => (&["--no-holders"][..], None),
        Work::Holders => (&[][..], Some("list")),
    };
    let (counted, seconds) = timed(|| census(pid, flags));
    let (json, peak_mb) = counted?;
    let report = Report::parse(&json);
    let first = &report["census"]["groups"][0];
    let is_right = first["count"] == nodes && first["held_by"][0].as_str() == holder;
    ensure!(is_right, "the list of {nodes} nodes is not the first group: {first}");
    Ok([seconds, peak_mb])
}

/// The seconds that it takes through the file that memleak reads, into a buffer that stays cached.
fn read_heap(pid: u32) -> Result<f64> {
    let maps = Process::new(pid.cast_signed())?.maps()?;
    let heap = maps.iter().find(|map| map.pathname == MMapPath::Heap);
    let (start, end) = heap.context("the target has no heap")?.address;
    let (memory, mut buffer) = (File::open(format!("/proc/{pid}/mem"))?, vec![0; 256 << 10]);
    let (read, seconds) = timed(|| {
        (start..end).step_by(buffer.len()).try_for_each(|at| {
            let length = buffer.len().min((end - at) as usize);
            memory.read_exact_at(&mut buffer[..length], at)
        })
    });
    read.context("cannot read the target's heap")?;
    Ok(seconds)
}

/// The JSON and the peak resident MB. A child of ours would inherit our own peak, so `time` starts it.
fn census(pid: u32, flags: &[&str]) -> Result<(String, f64)> {
    let output = Command::new("time")
        .args(["--format=%M", "--output=/dev/stdout"])
        .arg(workspace::binary())
        .args(["census", "--format=json", "-p", &pid.to_string()])
        .args(flags)
        .read()?;
    let (json, kib) = output.rsplit_once('\n').context("memleak printed no census")?;
    Ok((json.to_owned(), kib.parse::<f64>()? * 1024.0 / 1e6))
}

/// Seconds that some load took, and the server's CPU time for a request.
type Cost = [f64; 2];

fn redis(bench: &Bench) -> Result<()> {
    let mut redis = Redis::start();
    let fill = format!("for i = 1, {REDIS_KEYS} do redis.call('SET', i, string.rep('x', 64)) end");
    redis.ask(&format!("EVAL \"{fill} return 0\" 0"));
    let server = Server::Redis(redis, 100_000);
    server.turn()?;

    let [slower, cpu] = excess(bench.pick(8, 40), |counted| beside_censuses(&server, counted))?;
    let (mut counting, mut elapsed) = (0.0, 0.0);
    let [trace_slower, trace_cpu] = excess(bench.pick(5, 40), |counted| {
        let (cost, census_cpu) = traced(&server, counted)?;
        if counted {
            (counting, elapsed) = (counting + census_cpu, elapsed + cost[0]);
        }
        Ok(cost)
    })?;

    let mut table = Table::new(
        &format!("redis-server with {} keys, under redis-benchmark", figure(REDIS_KEYS.into())),
        &["Census", "Against", "% longer for the same requests", "% more CPU a request"],
    );
    table.row(&[&"`memleak census`, again and again", &"no memleak", &slower, &cpu]);
    let judged = format!("{trace_slower} ({})", Goal::AtMost(1.0).judge(trace_slower.percent()));
    table.row(&[&"within a trace", &"`--census off`", &judged, &trace_cpu]);
    table.print();
    let share = Goal::AtMost(5.0).show(100.0 * counting / elapsed);
    println!("\nPer cent of a core for a trace's counts after the first: {share}.");
    Ok(())
}

fn excess(pairs: usize, mut turn: impl FnMut(bool) -> Result<Cost>) -> Result<[Excess; 2]> {
    let mut excesses = <[Excess; 2]>::default();
    for pair in 0..pairs {
        let mut costs = [Cost::default(); 2];
        for counted in order(pair) {
            costs[usize::from(counted)] = turn(counted)?;
        }
        for (figure, excess) in excesses.iter_mut().enumerate() {
            excess.push(costs[0][figure], costs[1][figure]);
        }
    }
    Ok(excesses)
}

fn cost(load: impl FnOnce() -> Result<load::Turn>) -> Result<Cost> {
    let (turn, seconds) = timed(load);
    Ok([seconds, turn?.cpu_micros_a_request])
}

/// With `counted`, a census with holders is running throughout the turn.
fn beside_censuses(server: &Server, counted: bool) -> Result<Cost> {
    let load = server.load(1);
    let turn = thread::spawn(|| cost(load));
    while counted && !turn.is_finished() {
        census(server.pid(), &[])?;
    }
    turn.join().expect("a load failed")
}

/// A turn that is long enough for several paced counts, and the CPU seconds that they took.
fn traced(server: &Server, counted: bool) -> Result<(Cost, f64)> {
    let mut memleak =
        Memleak::attach(server.pid(), &["--census", if counted { "on" } else { "off" }]);
    let census_cpu = |report: &Report| report["census"]["cpu_seconds"].as_f64();
    // The first calls of a load are traced in full.
    server.turn()?;
    let first = memleak.report_until("a census", |report| census_cpu(report).is_some() == counted);
    let cost = cost(server.load(4))?;
    let spent = census_cpu(&memleak.finish()).zip(census_cpu(&first));
    Ok((cost, spent.map_or(0.0, |(after, before)| after - before)))
}
