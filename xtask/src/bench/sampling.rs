//! Sampling without a budget: what it costs, and whether its intervals are honest.

use anyhow::Result;
use memleak_tests::{Memleak, Program};

use super::samples::figure;
use super::table::{Goal, Table};
use super::{Bench, alternate, peers};

pub fn run(bench: &Bench) -> Result<()> {
    let program = Program::new("pairs.c");
    let variants: [Option<&[&str]>; 3] = [None, Some(&[]), Some(&["--empty-probes"])];
    // The ratio is near its target, and a machine's speed moves by more than the margin.
    let rounds = bench.pick(5, 25);
    let results = alternate(rounds, &variants, |flags| {
        let mut target = program.start();
        let _bcc = flags
            .is_none()
            .then(|| peers::bcc(target.pid(), &["-s", "100"], peers::NEVER))
            .transpose()?;
        let _ours = flags.map(|flags| {
            Memleak::attach(
                target.pid(),
                &[&["--max-overhead", "off", "-s", "100"], flags].concat(),
            )
        });
        let pairs = bench.pick(50_000, 100_000);
        Ok([target.ask(&format!("pairs {pairs}")) as f64 / f64::from(pairs)])
    })?;
    let [bcc, ours, empty] = results.as_flattened() else { unreachable!() };
    let runs = bench.pick(20, 100);
    let covered = (0..runs).filter(|&seed| interval_covers_the_truth(seed)).count();

    let mut table =
        Table::new(&format!("Sampling alone, in {rounds} turns"), &["Measure", "Figure", "Target"]);
    table.row(&[&"a pair under bcc's `-s 100`, ns", bcc, &""]);
    let cheaper = format!("times less: {}", Goal::AtLeast(7.0).show(bcc.over(ours)));
    table.row(&[&"a pair under memleak's `-s 100`, ns", ours, &cheaper]);
    let floor = format!("times less: {}", figure(bcc.over(empty)));
    table.row(&[&"a pair under empty probes that decline the return, ns", empty, &floor]);
    let honest = Goal::AtLeast(0.9 * runs as f64).judge(covered as f64);
    table.row(&[&format!("95% intervals that cover the truth, of {runs}"), &covered, &honest]);
    table.print();
    Ok(())
}

/// The seed picks the leak and the sampling. The draws are the kernel's own.
fn interval_covers_the_truth(seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let sampling = if random.bool() { ["-s", "100"] } else { ["--sample-bytes", "64K"] };
    let mut target = Program::new("leak.c").start();
    let mut memleak =
        Memleak::attach(target.pid(), &[["--max-overhead", "off"], sampling].concat());
    let mut truth = 0;
    for _ in 0..3 {
        let (count, size) = (random.u64(500..10_000), random.u64(16..2048));
        target.ask(&format!("leak {count} {size}"));
        target.ask(&format!("churn {count} {size}"));
        truth += count * size;
    }
    let report = memleak.finish();
    let leak = report.heap().through("leak");
    (leak.sum("bytes_low")..=leak.sum("bytes_high")).contains(&truth)
}
