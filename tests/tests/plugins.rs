//! Libraries that take turns at one address, faster than memleak can read the mappings.

use std::fs;

use memleak_tests::{Memleak, Program, Report, Site, Target};

const SIZES: [u64; 2] = [1001, 2002];

fn traced() -> (Target, Memleak) {
    let plugins = SIZES.map(|size| {
        let plugin = Program::new("plugin.c").named(&size.to_string()).shared();
        plugin.flags(&[&format!("-DSIZE={size}"), "-Wl,--build-id"]).build()
    });
    let (mut target, memleak) = Program::new("plugin_turns.c").start_traced(&[]);
    for path in plugins {
        target.ask(&format!("add {}", path.display()));
    }
    (target, memleak)
}

fn is_in(site: Site, size: u64) -> bool {
    let module = site.frames().first().and_then(|frame| frame.module());
    module.is_some_and(|path| path.ends_with(&format!("/lib{size}.so")))
}

/// How many blocks of each library have a whole stack. No frame may name the wrong code.
fn named(report: &Report) -> [u64; 2] {
    assert!(!report["modules"].to_string().contains("[jit]"), "{}", report["modules"]);
    SIZES.map(|size| {
        let sites = report.heap().sites().filter(|site| is_in(site, size));
        assert_eq!(sites.bytes(), size * sites.totals().1, "{report}");
        sites.through("main").totals().1
    })
}

/// Takes turns until both libraries have been seen.
fn both_known(target: &mut Target, memleak: &mut Memleak) -> [u64; 2] {
    named(&memleak.report_until("both libraries", |report| {
        let known = !named(report).contains(&0);
        if !known {
            target.ask("turns 200");
        }
        known
    }))
}

#[test]
fn each_call_is_put_down_to_its_own_library() {
    let (mut target, mut memleak) = traced();
    let before = both_known(&mut target, &mut memleak);
    target.ask("turns 1000");
    assert_eq!(named(&memleak.finish()), before.map(|count| count + 500));
}

#[test]
fn the_mappings_are_not_read_at_every_turn() {
    let (mut target, mut memleak) = traced();
    both_known(&mut target, &mut memleak);
    // The thread that follows the loader makes several `read` calls for each reading.
    let pid = memleak.pid();
    let reads = || {
        let threads =
            fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|it| it.unwrap().path());
        let mut threads = threads
            .filter(|path| fs::read_to_string(path.join("comm")).is_ok_and(|it| it == "events\n"));
        let io = fs::read_to_string(threads.next().unwrap().join("io")).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<u64>().ok()).unwrap()
    };
    let before = reads();
    target.ask("turns 3000");
    let made = reads() - before;
    assert!(made < 3000, "{made} reads");
}
