//! What each walker counts, beside what the program and its allocator know.

use memleak_process::heap::{Totals, walkers};
use memleak_process::memory::LiveMemory;
use memleak_tests::{Program, Target};

use crate::allocator::{Allocator, FILL, JEMALLOC, assert_within};

fn recognised(target: &Target) -> Vec<&'static str> {
    let memory = LiveMemory::open(target.pid()).unwrap();
    let found = walkers().into_iter().filter_map(|mut w| w.recognise(&memory).then(|| w.name()));
    found.filter(|&name| name != "glibc").collect()
}

pub fn agrees_when_quiet(allocator: Allocator) {
    let mut target = allocator.start();
    for command in ["mix 60000", "plant 3 3000000", "thin 3", "mix 20000", "thin 7"] {
        target.ask(command);
    }
    let statistic = target.ask("statistic");
    if statistic >= 0 {
        assert_within(1.0, "statistics", allocator.walk(&target).totals.bytes, statistic);
    }
    for command in ["mix-in-ended-thread 20000", "thin-in-thread 5", "thin-in-thread 11", "thin 13"]
    {
        target.ask(command);
    }
    let walk = allocator.walk(&target);
    assert_within(1.0, "quiet", walk.totals.bytes, target.ask("live"));
    assert_eq!(walk.totals.unread_bytes, 0);
    assert!(walk.totals.free_bytes > walk.totals.bytes / 20, "a third of the blocks were freed");
    walk.assert_apart_and_owned();
    assert_eq!(recognised(&target), [allocator.heap]);
}

pub fn counts_planted_blocks_exactly(allocator: Allocator) {
    let mut target = allocator.start();
    // A thread's start allocates, so the one that frees is not the first.
    target.ask("mix-in-ended-thread 0");
    target.ask("plant 1 1");
    let before = allocator.walk(&target);
    let planted =
        [(6000, 40), (6000, 200), (600, 3000), (60, 20_000), (12, 700_000), (6, 40 << 20)];
    let planted = planted.map(|(count, size)| {
        let usable = target.ask(&format!("plant {count} {size}"));
        let last = target.ask("last") as u64;
        let block = (last..last + usable as u64, Some(FILL));
        assert!(allocator.walk(&target).blocks.contains(&block), "{block:x?} is missing");
        (count, usable)
    });
    // Many of the freed blocks stay in a thread's cache, or on a list of another thread's frees.
    for (command, sixths) in [("live", 6), ("thin 2", 3), ("thin-in-thread 3", 2), ("thin 1", 0)] {
        target.ask(command);
        let walk = allocator.walk(&target);
        for (count, size) in planted {
            let expected = before.count_of(size) + count * sixths / 6;
            assert_eq!(walk.count_of(size), expected, "blocks of {size} bytes after {command:?}");
        }
        walk.assert_apart_and_owned();
    }
}

pub fn agrees_while_threads_churn(allocator: Allocator) {
    let mut target = allocator.start();
    for command in ["mix 200000", "plant 200000 200", "thin 5", "churn"] {
        target.ask(command);
    }
    for _ in 0..3 {
        let totals = Totals::of(allocator.heap, &LiveMemory::open(target.pid()).unwrap()).unwrap();
        assert_within(3.0, "churning", totals.bytes, target.ask("live"));
    }
}

#[test]
fn no_other_walker_claims_a_heap_of_glibc() {
    let mut target = Program::new("heap_shapes.c").flags(&["-fno-builtin"]).start();
    for command in ["mix 50000", "mix-in-ended-thread 50000", "plant 2 70000000", "thin 3"] {
        target.ask(command);
    }
    assert_eq!(recognised(&target), [""; 0]);
}

#[test]
fn blocks_in_a_cache_that_the_program_made_are_free() {
    let mut target = JEMALLOC.start();
    let size = target.ask("plant 50 200");
    let before = JEMALLOC.walk(&target).count_of(size);
    target.ask("free-into-own-cache");
    assert_eq!(JEMALLOC.walk(&target).count_of(size), before - 50);
}
