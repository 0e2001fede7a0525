//! The same leaks under memleak, bcc's memleak and heaptrack, one after the other.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::rows::Row;
use super::subject::Subject;
use super::{choose, trial};
use crate::bench::table::Table;
use crate::bench::{Bench, peers};
use crate::shell::Run;

const DEFAULT_ROW: &str = "gateway-50000";
/// Between bcc's reports, as between memleak's.
const INTERVAL: &str = "5";

/// What a peer made of a row within its time.
struct Standing {
    /// Of the leaking site in its last report, from 1.
    place: Option<usize>,
    /// Since when it has been first.
    seconds: Option<f64>,
    cost: f64,
    requests_per_second: f64,
}

pub fn against_peers(bench: &Bench) -> Result<()> {
    let options = &bench.field;
    let rows = if options.rows.is_empty() { &[DEFAULT_ROW.to_owned()][..] } else { &options.rows };
    let mut table = Table::new(
        &format!("The same leak under each tool, seed {}", options.seed),
        &["Row", "Tool", "Place of the leak", "First after, s", "% of a core more", "Requests/s"],
    );
    for row in choose(rows)? {
        let ours = trial::run(row, options.seed, 0, options)?;
        let ours = Standing {
            place: ours.is_right.then_some(1),
            seconds: ours.is_right.then_some(ours.seconds_to_verdict),
            cost: ours.measured_cost,
            requests_per_second: ours.requests_per_second,
        };
        let (bcc, heaptrack) = (under_bcc(row, options.seed)?, under_heaptrack(row, options.seed)?);
        for (tool, it) in [("memleak", ours), ("bcc memleak", bcc), ("heaptrack", heaptrack)] {
            let place = it.place.map_or("not listed".into(), |place| place.to_string());
            let seconds = it.seconds.map_or("never".into(), |seconds| format!("{seconds:.0}"));
            let (cost, requests) =
                (format!("{:.1}", 100.0 * it.cost), format!("{:.0}", it.requests_per_second));
            table.row(&[&row.name, &tool, &place, &seconds, &cost, &requests]);
        }
    }
    table.print();
    Ok(())
}

/// Runs `watch` on a target beside its twin, with the leaking function's name, and adds the cost.
fn measured<T>(
    row: &Row,
    seed: u32,
    attach: impl FnOnce(u32) -> Result<T>,
    watch: impl FnOnce(&mut T, &str) -> (Option<usize>, Option<f64>),
) -> Result<(Standing, T, String)> {
    let start = || Subject::start(row.source, seed, row.variant);
    let (mut twin, mut target) = (start()?, start()?);
    twin.pin(1)?;
    target.pin(0)?;
    let mut peer = attach(target.pid)?;
    let (first, twin_first, began) = (target.read()?, twin.read()?, Instant::now());
    let site = first.truth["site"].as_str().context("the row names no site")?.to_owned();
    let (place, seconds) = watch(&mut peer, &site);
    let (last, twin_last, lasted) = (target.read()?, twin.read()?, began.elapsed().as_secs_f64());
    let cost = trial::excess_seconds([&first, &last], [&twin_first, &twin_last]) / lasted;
    let requests_per_second = last.gain(&first, "requests") / lasted;
    Ok((Standing { place, seconds, cost, requests_per_second }, peer, site))
}

fn under_bcc(row: &Row, seed: u32) -> Result<Standing> {
    let watch = |bcc: &mut memleak_tests::Process, site: &str| {
        let (began, mut stacks, mut printed, mut first_since) =
            (Instant::now(), 0, None::<usize>, None);
        let mut reported = 0.0;
        loop {
            let line = bcc.line();
            if line.contains("stacks with outstanding allocations") {
                // It prints the largest last.
                let place = printed.map(|printed| stacks + 1 - printed);
                first_since = first_since.or(Some(reported)).filter(|_| place == Some(1));
                reported = began.elapsed().as_secs_f64();
                if reported > f64::from(row.seconds) {
                    return (place, first_since);
                }
                (stacks, printed) = (0, None);
            }
            stacks += usize::from(line.contains("allocations from stack"));
            printed = line.contains(site).then_some(stacks).or(printed);
        }
    };
    Ok(measured(row, seed, |pid| peers::bcc(pid, &[], INTERVAL), watch)?.0)
}

/// It has its answer only once it is detached, or the target has ended.
fn under_heaptrack(row: &Row, seed: u32) -> Result<Standing> {
    let folder = tempfile::tempdir()?;
    let watch = |_: &mut _, _: &str| {
        std::thread::sleep(Duration::from_secs(row.seconds.into()));
        (None, None)
    };
    let (result, mut heaptrack, site) =
        measured(row, seed, |pid| peers::heaptrack(pid, folder.path()), watch)?;
    heaptrack.wait();
    let trace =
        crate::paths::files_under(folder.path())?.pop().context("heaptrack wrote nothing")?;
    let mut print = Command::new("heaptrack_print");
    let text = print.args(["-l1", "-p0", "-a0", "-T0", "-m0", "-f"]).arg(trace).read()?;
    let place = text.split(" leaked over ").position(|stack| stack.contains(&site));
    Ok(Standing { place, seconds: (place == Some(1)).then_some(row.seconds.into()), ..result })
}
