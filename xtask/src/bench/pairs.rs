//! What tracing every call costs: the CPU time of an allocation and its free, 16 frames deep.

use anyhow::{Result, ensure};
use memleak_tests::{Memleak, Program, Target};

use super::samples::{Samples, figure};
use super::table::{Goal, Table};
use super::{Bench, peers};

/// Enough to fill the caches on both sides before the clock starts.
const WARM_UP: u64 = 2_000;

#[derive(Clone, Copy)]
enum Tracer {
    None,
    /// memleak's probes, with programs that return at once: what the traps alone cost.
    Floor,
    Bcc,
    Memleak,
    /// The same two when all calls are turned away, as most are in a burst that is aimed.
    TurningAway {
        is_empty: bool,
    },
}

pub fn against_bcc(bench: &Bench) -> Result<()> {
    let program = Program::new("pairs.c");
    // bcc sees all 16 frames only in a program that was rebuilt for it.
    let rebuilt = program.clone().flags(&["-fno-omit-frame-pointer"]);
    let variants = [
        (&program, Tracer::None),
        (&program, Tracer::Floor),
        (&program, Tracer::Bcc),
        (&rebuilt, Tracer::Bcc),
        (&program, Tracer::Memleak),
        (&program, Tracer::TurningAway { is_empty: true }),
        (&program, Tracer::TurningAway { is_empty: false }),
    ];
    let results =
        bench.alternate(&variants, |&(program, tracer)| measure(bench, program, tracer))?;
    let [untraced, floor, bcc, bcc_rebuilt, ours, declining, turned_away] = results.as_flattened()
    else {
        unreachable!()
    };

    let mut table = Table::new("A malloc/free pair, 16 frames deep", &["Tracer", "ns", "Ratio"]);
    table.row(&[&"none", untraced, &""]);
    let over_floor = Goal::AtMost(2.2).show(ours.over(floor));
    table.row(&[&"empty probes", floor, &format!("memleak over this: {over_floor}")]);
    for (name, cost) in
        [("bcc memleak, broken stacks", bcc), ("bcc memleak, with frame pointers", bcc_rebuilt)]
    {
        let over_ours = Goal::AtLeast(3.5).show(cost.over(ours));
        table.row(&[&name, cost, &format!("over memleak: {over_ours}")]);
    }
    table.row(&[&"`memleak --exact`, whole stacks", ours, &""]);
    table.row(&[&"memleak, turning both calls away", turned_away, &""]);
    let over_floor = Goal::AtMost(1.2).show(turned_away.over(declining));
    table.row(&[
        &"empty probes that decline the return",
        declining,
        &format!("memleak over this: {over_floor}"),
    ]);
    table.print();
    Ok(())
}

pub fn by_allocator(bench: &Bench) -> Result<()> {
    let with = |flags: &[&str]| Program::new("pairs.c").flags(flags);
    let libraries = [
        ("glibc", "-lc"),
        ("jemalloc", "-ljemalloc"),
        ("tcmalloc", "-l:libtcmalloc_minimal.so.4"),
        ("mimalloc", "-lmimalloc"),
    ];
    let mut mallocs = libraries.map(|(name, library)| (name, with(&[library]))).to_vec();
    mallocs.push(("musl", with(&[]).musl()));
    compare(bench, "malloc and free", &mallocs, Some(Goal::AtMost(1.5)))?;
    let news = libraries.map(|(name, library)| (name, with(&["-DNEW", library, "-lstdc++"])));
    compare(bench, "new and delete", &news, None)
}

/// A table of `programs`, each against the first.
fn compare(
    bench: &Bench,
    calls: &str,
    programs: &[(&str, Program)],
    goal: Option<Goal>,
) -> Result<()> {
    let results: Vec<[Samples; 3]> = bench.alternate(programs, |(_, program)| {
        let [untraced] = measure(bench, program, Tracer::None)?;
        let [floor] = measure(bench, program, Tracer::Floor)?;
        let [ours] = measure(bench, program, Tracer::Memleak)?;
        Ok([untraced, floor, ours])
    })?;
    let mut table = Table::new(
        &format!("{calls}, in ns a pair"),
        &["Allocator", "Untraced", "Empty probes", "`memleak --exact`", "Over glibc"],
    );
    for ((name, _), [untraced, floor, ours]) in programs.iter().zip(&results) {
        let ratio = ours.over(&results[0][2]);
        let ratio = goal.map_or_else(|| figure(ratio), |goal| goal.show(ratio));
        table.row(&[name, untraced, floor, ours, &ratio]);
    }
    table.print();
    Ok(())
}

/// Nanoseconds a pair.
fn measure(bench: &Bench, program: &Program, tracer: Tracer) -> Result<[f64; 1]> {
    let mut target = program.start();
    let pairs = bench.pick(20_000, 100_000);
    Ok([match tracer {
        Tracer::None => time(&mut target, pairs * 100),
        Tracer::Floor => {
            let _probes = Memleak::attach(target.pid(), &["--exact", "--empty-probes"]);
            time(&mut target, pairs)
        }
        Tracer::TurningAway { is_empty } => {
            let mut flags = vec!["--max-overhead", "off", "--census", "off", "-s", "1000000"];
            flags.extend(is_empty.then_some("--empty-probes"));
            let _probes = Memleak::attach(target.pid(), &flags);
            time(&mut target, 5 * pairs)
        }
        Tracer::Bcc => {
            let _bcc = peers::bcc(target.pid(), &[], peers::NEVER)?;
            time(&mut target, pairs)
        }
        Tracer::Memleak => {
            let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
            let nanoseconds = time(&mut target, pairs);
            let report = memleak.finish();
            let sites = report.heap().through("main");
            ensure!(
                sites.sum("allocated_count") == WARM_UP + pairs && sites.bytes() == 0,
                "memleak did not follow every pair down to main:\n{report}"
            );
            nanoseconds
        }
    }])
}

fn time(target: &mut Target, pairs: u64) -> f64 {
    target.ask(&format!("pairs {WARM_UP}"));
    target.ask(&format!("pairs {pairs}")) as f64 / pairs as f64
}
