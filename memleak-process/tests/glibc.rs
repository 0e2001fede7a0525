//! The glibc walker against a program's own account of its blocks, and against `mallinfo`.
//!
//! `MEMLEAK_GLIBC_FLAGS` has further compiler flags, to link the program with another glibc.

mod harness;

use harness::Target;
use memleak_process::heap::{Totals, walkers};

fn start(flags: &[&str]) -> Target {
    let other = std::env::var("MEMLEAK_GLIBC_FLAGS").unwrap_or_default();
    Target::start("glibc_heap.c", &[flags, &other.split_whitespace().collect::<Vec<_>>()].concat())
}

fn walk(target: &Target) -> Totals {
    Totals::of("glibc", &target.memory()).expect("a glibc heap")
}

/// glibc has a few blocks of its own: two for each thread, and what loading the program took.
#[track_caller]
fn assert_exact(target: &mut Target, threads: u64) -> Totals {
    let [count, bytes, _] = target.ask("account")[..] else { panic!() };
    // The first walk may meet a thread's cache too late; the second knows them all.
    let mut walker = walkers().into_iter().find(|walker| walker.name() == "glibc").unwrap();
    let [first, totals] = [(); 2].map(|()| {
        let (memory, mut totals) = (target.memory(), Totals::default());
        assert!(walker.recognise(&memory));
        walker.walk(&memory, &mut totals);
        totals
    });
    assert!(first.bytes.abs_diff(totals.bytes) <= bytes / 100);
    let found = (totals.count, totals.bytes, totals.unread_bytes);
    assert!((count..=count + 2 * threads + 16).contains(&found.0), "{found:?} for {count}");
    assert!((bytes..=bytes + 1200 * threads + 4096).contains(&found.1), "{found:?} for {bytes}");
    assert_eq!(totals.unread_bytes, 0);
    totals
}

#[test]
fn every_arena_is_counted_and_cached_chunks_are_free() {
    for flags in [&[][..], &["-no-pie"]] {
        let mut target = start(flags);
        // More threads than arenas on a small machine, so that some share one.
        target.ask("fill 40");
        assert_exact(&mut target, 40);
    }
}

#[test]
fn a_static_program_is_counted() {
    let mut target = start(&["-static"]);
    target.ask("fill 2");
    assert_exact(&mut target, 2);
}

#[test]
fn an_arena_that_is_newer_than_the_regions_hides_no_other() {
    let mut target = start(&[]);
    target.ask("fill 1");
    let (memory, before) = (target.memory(), walk(&target));
    target.ask("fill 2");
    assert!(Totals::of("glibc", &memory).expect("a glibc heap").count >= before.count);
}

#[test]
fn a_heap_that_has_outgrown_the_regions_is_still_counted() {
    let mut target = start(&[]);
    target.ask("plant 5000 1000");
    let (memory, before) = (target.memory(), walk(&target));
    target.ask("plant 5000 1000");
    assert!(Totals::of("glibc", &memory).expect("a glibc heap").count >= before.count);
}

#[test]
fn the_total_agrees_with_mallinfo() {
    let mut target = start(&[]);
    target.ask("fill 2");
    target.ask("plant 50000 2000");
    let (own, totals) = (target.ask("account")[2], walk(&target));
    // mallinfo counts headers, and the chunks in thread caches.
    assert!((totals.bytes + 8 * totals.count).abs_diff(own) < own / 100, "{totals:?} for {own}");
}

#[test]
fn mapped_chunks_have_their_usable_size() {
    let mut target = start(&[]);
    let plain = target.ask("plant 20 500000")[0];
    let aligned = target.ask("aligned");
    let sizes = assert_exact(&mut target, 0).sizes;
    assert_eq!(
        [plain, aligned[0], aligned[1]].map(|size| sizes.get(&size)),
        [&20, &1, &1].map(Some)
    );
}

#[test]
fn a_long_scattered_fast_bin_is_free() {
    for flags in [&[][..], &["-no-pie"]] {
        let mut target = start(flags);
        target.ask("fastbin 100000");
        assert_exact(&mut target, 0);
    }
}

#[test]
fn the_main_arena_is_found_after_brk_has_failed() {
    let mut target = start(&[]);
    target.ask("plant 1000 500");
    target.ask("fence");
    target.ask("plant 10000 500");
    assert_exact(&mut target, 0);
}

#[test]
fn a_churning_heap_is_counted_within_three_percent() {
    let mut target = start(&[]);
    let planted = target.ask("plant 400 70000")[0];
    target.ask("churn 8");
    for _ in 0..5 {
        let (bytes, totals) = (target.ask("account")[1], walk(&target));
        assert!(totals.bytes.abs_diff(bytes) < bytes * 3 / 100, "{} for {bytes}", totals.bytes);
        assert_eq!(totals.sizes[&planted], 400);
    }
}
