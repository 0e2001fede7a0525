//! The groups of a live process.

mod harness;

use std::cell::Cell;
use std::ops::ControlFlow;

use harness::Target;
use harness::counting::{count, go_on, group};
use memleak_process::heap::{Census, Counter, Diagnostic, Error, MAPPINGS, NoSymbols};
use memleak_process::memory::{FakeMemory, RegionKind};

const MIB: u64 = 1 << 20;

fn start() -> Target {
    let other = std::env::var("MEMLEAK_GLIBC_FLAGS").unwrap_or_default();
    Target::start("service.c", &other.split_whitespace().collect::<Vec<_>>())
}

fn accounted(census: &Census) -> u64 {
    let mappings = census.groups.iter().filter(|group| group.heap == MAPPINGS);
    let heaps = census.heaps.iter().map(|heap| heap.resident_bytes);
    mappings.map(|group| group.resident_bytes).chain(heaps).sum()
}

#[test]
fn blocks_of_one_size_are_told_apart_by_type() {
    let mut target = start();
    let function = target.ask("typed 500")[0];
    let census = count(&target.at_rest(1), &[(function, "on_event")]);
    for key in ["glibc/72", "glibc/72/text", "glibc/72/pointer to on_event"] {
        let group = group(&census, key);
        assert_eq!((group.count, group.bytes, group.size()), (500, 36_000, Some(72)), "{key}");
        assert!((4..=8).contains(&group.samples.len()));
    }
    assert_eq!(group(&count(&target.memory(), &[]), "glibc/72/pointer into service").count, 500);
    assert_eq!(census.diagnostics, []);
}

#[test]
fn stacks_are_running_or_never_joined_or_kept() {
    let mut target = start();
    target.ask("threads 20");
    let census = count(&target.at_rest(2), &[]);
    let stacks = |name| group(&census, &format!("mappings/{name}"));
    assert_eq!(stacks("thread stacks").count, 2);
    assert_eq!(stacks("stacks of threads that were never joined").count, 20);
    assert_eq!(stacks("stacks kept for new threads").count, 1);
    assert!(stacks("thread stacks").bytes > 100_000);
}

#[test]
fn the_groups_add_up_to_the_kernels_total() {
    let mut target = start();
    for command in ["map 4194304", "threads 3", "typed 5000", "reserve 100000000"] {
        target.ask(command);
    }
    let census = count(&target.at_rest(2), &[]);
    let rollup = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", target.pid())).unwrap();
    let fields =
        rollup.lines().filter(|l| l.starts_with("Anonymous:") || l.starts_with("Pss_Shmem"));
    let kernel: u64 = fields.flat_map(|l| l.split_whitespace().nth(1)?.parse::<u64>().ok()).sum();
    assert_eq!(census.resident_bytes, kernel << 10);
    assert!(accounted(&census).abs_diff(kernel << 10) <= 64 << 10, "{census:#?}");

    let bytes = |name| group(&census, &format!("mappings/{name}")).bytes;
    assert!((4 * MIB..5 * MIB).contains(&bytes("anonymous mappings")));
    assert_eq!(bytes("anonymous shared memory"), 4 * MIB);
    assert_eq!((bytes("memfd frame-N"), bytes("open memfd frame-N")), (4 * MIB, 8 * MIB));
    assert!(bytes("globals of service") > 0);
    let reserved = &census.groups[0];
    assert!(reserved.bytes >= 100_000_000 && reserved.resident_bytes <= 2 * MIB, "{reserved:?}");
}

#[test]
fn free_memory_that_is_kept_is_stated() {
    let mut target = start();
    target.ask("fragment 2000");
    let heap = &count(&target.at_rest(1), &[]).heaps[0];
    assert!((6_000_000..6_200_000).contains(&heap.free_bytes), "{heap:?}");
    assert!(heap.cure.contains("malloc_trim"));
}

#[test]
fn an_unknown_allocator_gets_its_mappings_and_a_diagnostic() {
    let mut memory = FakeMemory::default();
    memory.map(MIB..2 * MIB, RegionKind::Anonymous);
    memory.write(MIB, &[1; 2048]);
    memory.swap_out(MIB..MIB + 4096);
    let census = count(&memory, &[]);
    assert_eq!(group(&census, "mappings/anonymous mappings").bytes, 12_288);
    let expected =
        [Diagnostic::UnknownAllocator { bytes: 12_288 }, Diagnostic::MissingPages { bytes: 4096 }];
    assert_eq!((&census.diagnostics[..], census.unread_bytes), (&expected[..], 4096));
}

#[test]
fn a_count_can_be_cancelled_at_any_point_and_the_next_is_whole() {
    let mut target = start();
    target.ask("keep 20000");
    target.ask("lose 10000");
    let (memory, mut counter) = (target.at_rest(1), Counter::default());
    for limit in (0..).step_by(4) {
        let calls = Cell::new(0);
        let on_progress = |_| match calls.replace(calls.get() + 1) {
            call if call == limit => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        match counter.count_with_holders(&memory, &mut NoSymbols, &on_progress, <_>::default()) {
            Err(error) => assert_eq!((error, calls.get()), (Error::Cancelled, limit + 1)),
            Ok((census, _)) => {
                assert!(limit > 20 && group(&census, "glibc/200").count == 20_000);
                break;
            }
        }
    }
}

#[test]
fn a_process_that_has_exited_is_an_error() {
    let memory = start().memory();
    assert_eq!(Counter::default().count(&memory, &mut NoSymbols, &go_on), Err(Error::Exited));
}
