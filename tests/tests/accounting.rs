//! Every block is counted once, at its requested size, under the code that asked for it.

use memleak_tests::{Memleak, Program, Target};

/// The `with_` functions of accounting.c, each of which leaks 10 blocks of 1001 bytes.
const WAYS: [&str; 12] = [
    "malloc",
    "calloc",
    "realloc",
    "realloc_of_null",
    "reallocarray",
    "reallocarray_of_null",
    "posix_memalign",
    "aligned_alloc",
    "memalign",
    "valloc",
    "pvalloc",
    "strdup",
];

fn program() -> Program {
    Program::new("accounting.c").flags(&["-fno-builtin"])
}

fn traced(flags: &[&str]) -> (Target, Memleak) {
    program().start_traced(flags)
}

fn assert_every_way_counts_once(program: &Program, flags: &[&str]) {
    let (mut target, mut memleak) = program.start_traced(flags);
    target.ask("every_way");
    let report = memleak.finish();
    let heap = report.heap();
    for way in WAYS {
        let site = heap.through(&format!("with_{way}")).live().only();
        assert_eq!(site.totals(), (10_010, 10), "{way}\n{report}");
    }
    assert_eq!(heap.through("with_malloc").only().names()[0], "with_malloc");
    assert_eq!(heap.totals(), (120_120, 120), "{report}");
    assert_eq!(heap["exact"], true);
    assert_eq!(["blocks", "stacks", "frees"].map(|what| heap.dropped(what)), [0; 3], "{report}");
    target.finish();
}

#[test]
fn every_function_of_the_family_counts_once() {
    assert_every_way_counts_once(&program(), &[]);
}

#[test]
fn static_glibc_is_exact() {
    assert_every_way_counts_once(&program().flags(&["-static"]), &[]);
}

#[test]
fn blocks_that_malloc_maps_count_once() {
    let (mut target, mut memleak) = traced(&[]);
    target.ask("leak 10 1048576");
    assert_eq!(memleak.report().heap().totals(), (10_485_760, 10));
}

#[test]
fn realloc_allocates_grows_shrinks_and_frees() {
    let (mut target, mut memleak) = traced(&[]);
    for (command, expected) in [
        ("free", (0, 0)), // Of NULL.
        ("resize 100", (100, 1)),
        ("resize 300000", (300_000, 1)),
        ("resize 3000000", (3_000_000, 1)),
        ("resize 40", (40, 1)),
        ("resize 0", (0, 0)),
        ("hold 0", (0, 1)),
        ("free", (0, 0)),
    ] {
        target.ask(command);
        let report = memleak.report();
        assert_eq!(report.heap().totals(), expected, "after {command}\n{report}");
    }

    target.ask("hold 10");
    assert!(target.ask("grow 500 100") > 1, "the block should have moved");
    let report = memleak.report();
    assert_eq!(report.heap().totals(), (50_000, 1), "{report}");
    assert_eq!(report.heap().sites().live().only().names()[..2], ["resize", "grow"]);
    assert_eq!(report.heap().dropped("frees"), 0);
}

#[test]
fn a_block_from_before_the_attach_is_freed_quietly_and_reallocated_whole() {
    let mut target = program().start();
    target.ask("hold 5000");
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    assert_eq!(memleak.report().heap().totals(), (0, 0));
    target.ask("resize 6000");
    assert_eq!(memleak.report().heap().totals(), (6000, 1));
    target.ask("free");
    assert_eq!(memleak.report().heap().totals(), (0, 0));
}

#[test]
fn failed_calls_change_nothing() {
    let (mut target, mut memleak) = traced(&[]);
    target.ask("hold 777");
    target.ask("fail");
    let report = memleak.report();
    assert_eq!(report.heap().totals(), (777, 1), "{report}");
    assert_eq!(report.heap().sites().live().only().names()[0], "hold");
    target.ask("free");
    assert_eq!(memleak.report().heap().totals(), (0, 0));
}

#[test]
fn blocks_over_the_limit_are_counted_and_the_flag_is_named() {
    let (mut target, mut memleak) = traced(&["--max-blocks", "1000"]);
    target.ask("leak 1500 10");
    let report = memleak.report_until("sampling", |report| report.heap()["method"] == "sampled");
    let heap = report.heap();
    // Whatever came between two ticks and found no room is counted apart. If sampling began before
    // the end, 200 is over five deviations.
    assert!((heap.totals().1 + heap.dropped("blocks")).abs_diff(1500) < 200, "{report}");
    assert!(heap["exact"] == false && report.has_note("--max-blocks"), "{report}");
}

#[test]
fn stacks_over_the_limit_are_counted_apart_and_the_flag_is_named() {
    let (mut target, mut memleak) = traced(&["--max-stacks", "100"]);
    target.ask("leaking_stacks 256");
    let report = memleak.report();
    let heap = report.heap();
    assert_eq!(heap.totals(), (4096, 256), "{report}");
    let kept = heap.through("many_stacks");
    assert!((90..=100).contains(&kept.len()), "{} stacks were kept", kept.len());
    assert!(kept.iter().all(|site| site.totals() == (16, 1)), "stacks were merged\n{report}");
    let stackless = heap.sites().filter(|site| site.frames().is_empty()).only();
    assert_eq!(stackless.totals().1, 256 - kept.len() as u64);
    assert_eq!(heap.dropped("stacks"), stackless.totals().1);
    assert!(report.has_note("--max-stacks"), "{report}");
}

#[test]
fn an_address_handed_out_again_replaces_its_record() {
    let program = Program::new("own_allocator.c").flags(&["-DPREFIX=own_"]);
    let (mut target, mut memleak) = program.start_traced(&["-S", "own_"]);
    target.ask("leak 5 64");
    target.ask("reset");
    target.ask("leak_again 3 60");
    let report = memleak.report();
    assert_eq!(report.heap().through("leak").totals(), (128, 2), "{report}");
    assert_eq!(report.heap().through("leak_again").totals(), (180, 3), "{report}");
    assert_eq!(report.heap().dropped("frees"), 3);
}

mod host {
    use super::*;

    #[test]
    fn perf_event_links_are_exact() {
        assert_every_way_counts_once(&program(), &["--link", "perf"]);
    }

    #[test]
    fn multi_links_are_exact() {
        assert_every_way_counts_once(&program(), &["--link", "multi"]);
    }

    #[test]
    fn a_fixed_address_executable_is_exact() {
        assert_every_way_counts_once(&program().flags(&["-fno-pie", "-no-pie"]), &[]);
    }

    #[test]
    fn static_glibc_at_a_random_address_is_exact() {
        assert_every_way_counts_once(&program().flags(&["-static-pie"]), &[]);
    }

    /// Debian's musl has no unwind data, so a call that it makes itself hides its caller.
    fn assert_musl_is_exact(program: &Program) {
        let (mut target, mut memleak) = program.start_traced(&[]);
        target.ask("every_way");
        target.ask("hold 777");
        target.ask("fail");
        let report = memleak.report();
        assert_eq!(report.heap().totals(), (120_120 + 777, 121), "{report}");
        for way in WAYS.iter().filter(|&&way| way != "strdup") {
            let sites = report.heap().through(&format!("with_{way}")).through("main");
            assert_eq!(sites.totals(), (10_010, 10), "{way}\n{report}");
        }
        target.ask("grow 100 100");
        target.ask("free");
        assert_eq!(memleak.finish().heap().totals(), (120_120, 120));
        target.finish();
    }

    #[test]
    fn dynamic_musl_is_exact() {
        assert_musl_is_exact(&program().musl());
    }

    #[test]
    fn static_musl_is_exact() {
        assert_musl_is_exact(&program().musl().flags(&["-static"]));
    }

    #[test]
    fn a_leak_after_fifty_thousand_balanced_stacks_has_its_stack() {
        let (mut target, mut memleak) = traced(&["-T", "5"]);
        target.ask("balanced_stacks 50000");
        target.ask("leak 10 100");
        let report = memleak.report();
        assert_eq!(report.heap().totals(), (1000, 10), "{report}");
        assert_eq!(report.heap().sites().live().only().names()[..2], ["leak", "main"]);
        assert_eq!(report.heap().dropped("stacks"), 0);
    }

    #[test]
    fn the_default_limits_hold_two_million_blocks_and_64_000_stacks() {
        let (mut target, mut memleak) = traced(&["-T", "1"]);
        target.ask("leaking_stacks 64000");
        target.ask("leak 1936000 16");
        let report = memleak.report();
        assert_eq!(report.heap().totals(), (32_000_000, 2_000_000), "{report}");
        assert_eq!((report.heap().dropped("blocks"), report.heap().dropped("stacks")), (0, 0));
    }
}
