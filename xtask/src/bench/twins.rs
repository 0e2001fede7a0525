//! Holds the budget against what real servers pay, displaced caches included.
//!
//! Two like servers under full load share one CPU, so that any change in its speed hits both at
//! once, and one of them is traced. Turns without memleak show how far they differ by themselves.

use std::thread;

use anyhow::{Context, Result};
use memleak_tests::{Memleak, Nginx, Program, Redis, Report};

use super::load::{self, Server, Turn, cpu_seconds};
use super::table::{Goal, Table};
use super::{Bench, timed};
use crate::debian;

/// It is given a library to preload.
type Start = fn(&str) -> Server;

const SERVERS: [(&str, Start); 2] = [
    ("redis-server", |library| Server::Redis(Redis::preloading(library), 50_000)),
    ("nginx worker", |library| Server::Nginx(Nginx::preloading(1, "", library))),
];

pub fn run(bench: &Bench) -> Result<()> {
    debian::install(load::PACKAGES)?;
    let drip = Program::new("drip.c").shared().build();
    let drip = drip.to_str().context("the cache's path is not UTF-8")?;
    let states = [("nothing grows", "", 1.0), ("a hunt", drip, 3.0)];
    let cases: Vec<_> =
        SERVERS.into_iter().flat_map(|it| states.map(|state| (it, state))).collect();
    let results = bench.alternate(&cases, |&((_, start), (_, library, _))| {
        measure([start(library), start(library)], !library.is_empty(), bench.pick(3, 6))
    })?;
    let mut table = Table::new(
        "What the default budget takes, in % of a core, against an untraced twin",
        &["Server", "While", "Measured", "Stated", "memleak itself", "p99 over the twin's"],
    );
    for (((name, _), (state, _, most)), [taken, stated, own, p99]) in cases.iter().zip(&results) {
        let taken = format!("{taken} ({})", Goal::AtMost(*most).judge(taken.median()));
        let p99 = format!("{p99} ({})", Goal::AtMost(1.2).judge(p99.median()));
        table.row(&[name, state, &taken, stated, own, &p99]);
    }
    table.print();
    Ok(())
}

/// The figures of one row. The untraced turns last `seconds`, and the traced one three times that.
fn measure([traced, twin]: [Server; 2], leaks: bool, seconds: u64) -> Result<[f64; 4]> {
    let both = |seconds| {
        let other = thread::spawn(twin.load(seconds));
        anyhow::Ok([traced.load(seconds)()?, other.join().expect("a load failed")?])
    };
    let ratio = |[ours, other]: &[Turn; 2]| ours.cpu_micros_a_request / other.cpu_micros_a_request;
    both(1)?;
    let before = ratio(&both(seconds)?);

    let mut memleak = Memleak::attach(traced.pid(), &[]);
    let first = loop {
        both(3)?;
        let report = memleak.report();
        if !leaks || report["findings"][0]["groups"][0].is_string() {
            break report;
        }
    };
    let cpu =
        |memleak: &Memleak| anyhow::Ok([cpu_seconds(traced.pid())?, cpu_seconds(memleak.pid())?]);
    let began = cpu(&memleak)?;
    let (turns, lasted) = timed(|| both(3 * seconds));
    let (turns, ended, last) = (turns?, cpu(&memleak)?, memleak.finish());

    let untraced = f64::midpoint(before, ratio(&both(seconds)?));
    let added = (ended[0] - began[0]) * (1.0 - untraced / ratio(&turns));
    let stated = stated_seconds(&last) - stated_seconds(&first);
    let [added, stated, own] = [added, stated, ended[1] - began[1]].map(|it| 100.0 * it / lasted);
    Ok([added, stated, own, turns[0].p99 / turns[1].p99])
}

fn stated_seconds(report: &Report) -> f64 {
    let figures =
        [report.heap()["cost"]["overhead"].as_f64(), report["window"]["seconds"].as_f64()];
    figures.into_iter().product::<Option<f64>>().unwrap_or(f64::NAN)
}
