//! Made-up glibc heaps: whole ones are counted exactly, and no damage makes a count panic or hang.

mod harness;

use std::ops::Range;

use fastrand::Rng;
use harness::counting::{count, holders};
use memleak_process::heap::{HoldersRequest, LabelledBlock, Totals};
use memleak_process::memory::{FakeMemory, Memory, RegionKind, Thread};

const LIBC: u64 = 0x7f00_0000_0000;
const DATA: u64 = LIBC + 0x1000;
/// The main arena's `top` field.
const TOP: u64 = DATA + 0x400;
const HEAP: Range<u64> = 0x5500_0000_0000..0x5500_0008_0000;
const OTHER: Range<u64> = 0x7e00_0000_0000..0x7e00_0004_0000;
/// A global that points to the first block.
const GLOBAL: u64 = DATA + 0x1800;

struct Made {
    memory: FakeMemory,
    /// Each block's address and usable size, and the blocks that it points to.
    blocks: Vec<(u64, u64, Vec<usize>)>,
}

fn made(rng: &mut Rng) -> Made {
    let mut memory = FakeMemory::default();
    for (range, executable) in [(LIBC..DATA, true), (DATA..DATA + 0x2000, false)] {
        let offset = range.start - LIBC;
        let region = memory.map(range, RegionKind::File);
        (region.path, region.offset) = ("/lib/libc.so.6".into(), offset);
        (region.executable, region.writable) = (executable, !executable);
    }
    memory.map(HEAP, RegionKind::Brk);
    memory.map(OTHER, RegionKind::Anonymous);

    let (mut chunk, mut blocks, mut after_free) = (HEAP.start, Vec::new(), false);
    while chunk < HEAP.end - 0x20000 || after_free {
        let size = 16 * if rng.u8(..100) == 0 { rng.u64(2..6000) } else { rng.u64(2..50) };
        let size = size.min(HEAP.end - chunk - 0x1000).max(32);
        memory.write(chunk + 8, &[size | u64::from(!after_free)]);
        after_free = !after_free && rng.u8(..5) == 0;
        if after_free {
            memory.write(chunk + size, &[size]);
        } else {
            blocks.push((chunk + 16, size - 8, Vec::new()));
        }
        chunk += size;
    }
    memory.write(chunk + 8, &[(HEAP.end - chunk) | 1]);
    memory.write(TOP, &[chunk]);
    (0..127).map(|bin| TOP + 16 + bin * 16).for_each(|at| memory.write(at, &[at - 16; 2]));
    let length = HEAP.end - HEAP.start;
    memory.write(TOP + 2064, &[TOP - 96, 0, 1, length, length]);

    memory.write(GLOBAL, &[blocks[0].0]);
    for from in 0..blocks.len() {
        for slot in 0..rng.u64(..=3).max(u64::from(from == 0) * 3) {
            let to = rng.usize(..blocks.len());
            let at = if slot == 0 { blocks[from].1 - 8 } else { (slot - 1) * 8 };
            memory.write(blocks[from].0 + at, &[blocks[to].0 + rng.u64(..blocks[to].1)]);
            blocks[from].2.push(to);
        }
    }
    Made { memory, blocks }
}

/// A word that is likely to upset a walker.
fn nasty(rng: &mut Rng, near: u64) -> u64 {
    let base = [0, 0, near, TOP, HEAP.start, HEAP.end, OTHER.start, 1 << 56, 1 << 63, u64::MAX];
    let offset = rng.u64(..) >> rng.u32(44..64) << [0, 4, 12][rng.usize(..3)] | rng.u64(..3);
    match (base[rng.usize(..base.len())], rng.u8(..4)) {
        (base, 0) => base,
        (base, 1) => base.wrapping_sub(offset),
        (base, _) => base.wrapping_add(offset),
    }
}

#[test]
fn a_whole_heap_is_counted_exactly_and_split_into_held_and_lost() {
    for seed in 0..100 {
        let Made { memory, blocks } = made(&mut Rng::with_seed(seed));
        let (mut reached, mut next) = (vec![false; blocks.len()], vec![0]);
        while let Some(block) = next.pop() {
            if !std::mem::replace(&mut reached[block], true) {
                next.extend(&blocks[block].2);
            }
        }
        let lost = blocks.iter().zip(reached).filter(|(_, reached)| !reached).map(|(b, _)| b.1);
        let bytes = blocks.iter().map(|block| block.1).sum();

        let (census, found) = holders(&memory, &[], HoldersRequest::default());
        let heap = &census.heaps[0];
        assert_eq!((heap.count, heap.bytes, heap.unread_bytes), (blocks.len() as u64, bytes, 0));
        let unreferenced = found.groups.iter().map(|group| group.unreferenced_bytes);
        assert_eq!(unreferenced.sum::<u64>(), lost.sum::<u64>(), "seed {seed}");
        assert_eq!(found.tree.iter().map(|node| node.bytes).sum::<u64>(), bytes, "seed {seed}");
    }
}

#[test]
fn a_broken_chain_loses_only_the_blocks_at_the_break() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let Made { mut memory, blocks } = made(&mut rng);
        memory.write(blocks[rng.usize(1..blocks.len())].0 - 8, &[0x4141_4141_4141_4141]);
        let totals = Totals::of("glibc", &memory).unwrap();
        let missed = blocks.len() as u64 - totals.count;
        assert!((1..=2).contains(&missed) && totals.unread_bytes > 0, "seed {seed}: {missed}");
    }
}

#[test]
fn a_heap_is_counted_around_its_pages_in_swap() {
    let Made { mut memory, blocks } = made(&mut Rng::with_seed(1));
    let swapped = HEAP.start + 0x8000..HEAP.start + 0x30000;
    memory.swap_out(swapped.clone());
    let census = count(&memory, &[]);
    let outside = blocks.iter().filter(|block| !swapped.contains(&block.0)).count() as u64;
    assert!((outside - 12..=outside).contains(&census.heaps[0].count), "{:?}", census.heaps);
    let missing: u64 = memory.regions().iter().map(|region| region.missing_bytes).sum();
    assert!(missing > 0 && census.unread_bytes >= missing);
}

#[test]
fn no_damage_makes_a_count_panic_or_overstate() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let Made { mut memory, blocks } = made(&mut rng);
        for _ in 0..1 << rng.u32(..9) {
            let (block, size, _) = blocks[rng.usize(..blocks.len())];
            let at = match rng.u8(..16) {
                0 => TOP - 96 + rng.u64(..14) * 8,
                1 => TOP + 2064 + rng.u64(..5) * 8,
                2..5 => OTHER.start + rng.u64(..64) * 4096 + [0, 8, 16, 24, 4080][rng.usize(..5)],
                5..9 => block - 8,
                _ => block + rng.u64(..size / 8) * 8,
            };
            let words = [nasty(&mut rng, at), nasty(&mut rng, block - 16)];
            memory.write(at, &words[..rng.usize(1..=2)]);
        }
        if rng.u8(..4) == 0 {
            let start = HEAP.start + rng.u64(..100) * 4096;
            memory.swap_out(start..start + rng.u64(..40) * 4096);
        }
        let (stack_pointer, registers) = (Some(nasty(&mut rng, 0)), vec![nasty(&mut rng, 0)]);
        memory.threads.push(Thread { stack_pointer, registers, ..Thread::default() });
        let labelled: Vec<_> = (0..rng.u32(..20))
            .map(|label| {
                let (address, size) = (nasty(&mut rng, blocks[0].0), nasty(&mut rng, 0));
                LabelledBlock { address, size, label, weight: rng.f64() * 1e3 }
            })
            .collect();

        let request = HoldersRequest { labelled: &labelled, end_pause: None };
        let (census, found) = holders(&memory, &[], request);
        let mapped: u64 = memory.regions().iter().map(|region| region.size()).sum();
        for heap in &census.heaps {
            assert!(heap.bytes + heap.free_bytes + heap.unread_bytes <= mapped, "seed {seed}");
            assert!(heap.resident_bytes <= census.resident_bytes, "seed {seed}");
        }
        for (group, holding) in census.groups.iter().zip(&found.groups) {
            assert!(holding.unreferenced_bytes <= group.bytes, "seed {seed}");
            let through = holding.held_through(&census.groups, &|label| label.to_string());
            assert_eq!(through.is_some(), !holding.held_by.is_empty(), "seed {seed}");
        }
    }
}
