//! Making room in the kernel's tables loses no leak.

use memleak_tests::{Memleak, Program};

#[test]
fn a_leak_that_fills_the_table_of_blocks_is_still_growing() {
    let mut target = Program::new("habits.c").start();
    let mut memleak = Memleak::attach(target.pid(), &["--exact", "--max-blocks", "200"]);
    target.ask("once");
    // 100 blocks of 1,500 bytes a second.
    target.ask("start fill");
    let report = memleak.report_until("a verdict", |report| {
        report.heap().through("fill").iter().any(|site| site["verdict"] != "undecided")
    });
    let (heap, site) = (report.heap(), report.heap().through("fill").only());
    assert_eq!(site["verdict"], "growing", "{}", *site);
    assert!(
        (0.5..2.0).contains(&(site["bytes_per_second"].as_f64().unwrap() / 150e3)),
        "{}",
        *site
    );
    assert!(heap["exact"] == false && heap["method"] == "sampled" && site["bytes_low"].is_u64());
    assert!(report.has_note("--max-blocks"), "{report}");
    assert_eq!(heap.through("once").totals(), (300_000, 1), "a large block keeps its own record");
}

#[test]
fn thinned_blocks_leave_nothing_behind_when_they_are_freed() {
    let program = Program::new("full_cache.c");
    let (mut target, mut memleak) = program.start_traced(&["--max-blocks", "1000"]);
    target.ask("put 980 100");
    let report = memleak.report_until("thinning", |report| report.heap()["method"] == "sampled");
    assert!(report.heap().totals().1.abs_diff(980) < 50, "{report}");
    target.ask("put 980 0");
    let report = memleak.finish();
    assert_eq!(report.heap().through("put_entries").bytes(), 0, "{report}");
}
