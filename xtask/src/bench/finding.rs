//! Whether the default budget finds a leak of one block in 1,000 in a busy service.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_tests::{Memleak, Program, Target};

use super::Bench;
use super::samples::Samples;
use super::table::{Goal, Table};
use crate::shell::Run;

/// Requests a second: each is an allocation and a free.
const PACED: u32 = 250_000;
const FLAT_OUT: u32 = 0;
/// How long the longest-lived blocks take to reach their steady number.
const WARM_UP: Duration = Duration::from_secs(4);
/// Attaching takes CPU time, and ten attaches at once would starve the services.
const STAGGER: Duration = Duration::from_millis(700);

/// Rounds of arithmetic that make a request take about half a microsecond.
const SOME_WORK: u32 = 300;

/// A name; the service's threads, rate and work; and whether its leak shares a stack with churn.
type Case = (&'static str, [u32; 3], bool);

struct Outcome {
    calls_per_second: f64,
    first: bool,
    growing: bool,
    /// The stated rate over the true one.
    accuracy: f64,
    covered: bool,
}

/// These use little CPU, so the runs of a case go side by side.
pub fn paced(bench: &Bench) -> Result<()> {
    let cases = [
        ("1 thread", [1, PACED, 0], false),
        ("8 threads", [8, PACED, 0], false),
        ("1 thread, the leak sharing its stack with churn", [1, PACED, 0], true),
    ];
    let (runs, seconds) = bench.pick((2, 20), (10, 60));
    compare("a paced service", &cases, runs, runs, seconds);
    Ok(())
}

/// These need the machine to themselves: over half an hour with `--full`.
pub fn flat_out(bench: &Bench) -> Result<()> {
    let cases = [
        ("1 thread", [1, FLAT_OUT, SOME_WORK], false),
        ("8 threads", [8, FLAT_OUT, SOME_WORK], false),
        ("1 thread, doing nothing but allocate", [1, FLAT_OUT, 0], false),
    ];
    compare("a service that runs flat out", &cases, bench.pick(1, 10), 1, 60);
    Ok(())
}

fn compare(subject: &str, cases: &[Case], runs: u32, at_once: u32, seconds: u64) {
    let mut table = Table::new(
        &format!("Finding the leak of {subject} in {seconds} s: runs of {runs}"),
        &[
            "Service",
            "Calls a second",
            "Stated rate over true",
            "First, and within 25%",
            "Called growing",
            "Interval covers the truth",
        ],
    );
    let program = Program::new("service.c").flags(&["-static"]).build();
    for &(name, load, shared) in cases {
        let trace = || trace(&program, load, shared, Duration::from_secs(seconds));
        let mut outcomes = Vec::new();
        for _ in 0..runs / at_once {
            thread::scope(|scope| {
                let running: Vec<_> = (0..at_once)
                    .map(|_| scope.spawn(trace))
                    .inspect(|_| thread::sleep(STAGGER))
                    .collect();
                outcomes.extend(running.into_iter().map(|run| run.join().expect("a run failed")));
            });
        }
        let (mut calls, mut accuracy) = (Samples::default(), Samples::default());
        for outcome in &outcomes {
            calls.push(outcome.calls_per_second);
            accuracy.push(outcome.accuracy);
        }
        let tally = |good: fn(&Outcome) -> bool, judged: bool| {
            let good = outcomes.iter().filter(|outcome| good(outcome)).count();
            let goal = Goal::AtLeast((0.9 * f64::from(runs)).ceil()).judge(good as f64);
            if judged { format!("{good} ({goal})") } else { good.to_string() }
        };
        let found = tally(|o| o.first && (o.accuracy - 1.0).abs() <= 0.25, !shared);
        let (growing, covered) = (tally(|o| o.growing, false), tally(|o| o.covered, shared));
        table.row(&[&name, &calls, &accuracy, &found, &growing, &covered]);
    }
    table.print();
}

fn trace(
    program: &Path,
    [threads, rate, work]: [u32; 3],
    shared: bool,
    length: Duration,
) -> Outcome {
    // Tracers of one file slow each other's targets down, so each run has a static copy of its own.
    let folder = tempfile::tempdir().expect("a temporary folder");
    let copy = folder.path().join("service");
    // By another process: a child forked here meanwhile would hold the copy open for writing.
    Command::new("cp").arg(program).arg(&copy).run().expect("copying the service");
    let mut service = Target::start(&mut Command::new(copy));
    service.ask(if shared { "leak 2 96" } else { "leak 1 96" });
    service.ask(&format!("serve {threads} {rate} {work}"));
    thread::sleep(WARM_UP);
    let mut memleak = Memleak::attach(service.pid(), &[]);
    let (start, requests, leaked) =
        (Instant::now(), service.ask("requests"), service.ask("leaked"));
    thread::sleep(length);
    let mut rate_of =
        |what, before| (service.ask(what) - before) as f64 / start.elapsed().as_secs_f64();
    let (requests, truth) = (rate_of("requests", requests), rate_of("leaked", leaked));

    let report = memleak.finish();
    let function = if shared { "session" } else { "leak" };
    let sites = report.heap().sites();
    let rank = sites.iter().position(|site| site.names().contains(&function));
    let figure = |name: &str| rank.and_then(|rank| sites[rank][name].as_f64()).unwrap_or(0.0);
    let verdict = rank.and_then(|rank| sites[rank]["verdict"].as_str()).unwrap_or("not seen");
    let outcome = Outcome {
        calls_per_second: 2.0 * requests,
        first: rank == Some(0),
        growing: verdict == "growing",
        accuracy: figure("bytes_per_second") / truth,
        covered: (figure("bytes_per_second_low")..=figure("bytes_per_second_high"))
            .contains(&truth),
    };
    let place = rank.map_or(0, |rank| rank + 1);
    eprintln!("place {place}, {verdict}, {:.2} of the true rate", outcome.accuracy);
    outcome
}
