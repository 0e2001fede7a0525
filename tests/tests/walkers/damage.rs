//! Real heaps, seen through memory that gets some words wrong. `MEMLEAK_FUZZ_CASES` asks for more
//! cases than the few that run by default.

use std::cell::Cell;
use std::ops::Range;

use fastrand::Rng;
use memleak_process::heap::{Block, HEAD_WORDS, Visitor, walkers};
use memleak_process::memory::{LiveMemory, Memory, Page, Region, Thread};

use crate::allocator::{Allocator, FILL};

struct Damaged<'a> {
    memory: &'a dyn Memory,
    seed: Cell<u64>,
    /// One word in two to this power is wrong, of those that the allocator has written.
    rarity: u32,
    /// Whether each read has other wrong words, as in a heap that changes.
    changes: bool,
    reads: Cell<u64>,
}

impl Memory for Damaged<'_> {
    fn regions(&self) -> &[Region] {
        self.memory.regions()
    }

    fn threads(&self) -> &[Thread] {
        self.memory.threads()
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        self.memory.pages(range, visit);
    }

    fn read(&self, start: u64, bytes: &mut [u8]) -> usize {
        static ZEROS: [u8; 512] = [0; 512];
        self.reads.set(self.reads.get() + 1);
        assert!(self.reads.get() < 3_000_000, "the walk does not end");
        self.seed.set(self.seed.get() + u64::from(self.changes));
        let unread = self.memory.read(start, bytes);
        let (mut address, mut before) = (start, start);
        for piece in bytes.chunks_mut(ZEROS.len()) {
            if *piece == ZEROS {
                address = address.wrapping_add(piece.len() as u64);
                continue;
            }
            for bytes in piece.as_chunks_mut().0 {
                let word = u64::from_le_bytes(*bytes);
                if word != 0 && word != FILL {
                    let mut rng = Rng::with_seed(address ^ self.seed.get().rotate_left(40));
                    if rng.u64(..).trailing_zeros() >= self.rarity {
                        *bytes = wrong(&mut rng, word, address, before).to_le_bytes();
                    }
                    before = word;
                }
                address = address.wrapping_add(8);
            }
        }
        unread
    }
}

fn wrong(rng: &mut Rng, word: u64, address: u64, before: u64) -> u64 {
    match rng.u8(..10) {
        0 => 0,
        1 => u64::MAX << rng.u32(..64),
        2 => word ^ (1 << rng.u32(..64)),
        3 => word ^ (0xffff << (16 * rng.u32(..4))),
        4 => word.wrapping_add(1 << rng.u32(..24)),
        5 => word.wrapping_sub(1 << rng.u32(..24)),
        // These make rings of lists.
        6 => address,
        7 => address & !4095,
        8 => before,
        _ => rng.u64(..) >> rng.u32(..64),
    }
}

#[derive(Default)]
struct Checker {
    blocks: u64,
}

impl Checker {
    #[track_caller]
    fn check(range: Range<u64>) {
        assert!(range.start <= range.end && range.end < 1 << 57, "{range:x?} is no range");
    }
}

impl Visitor for Checker {
    fn owned(&mut self, range: Range<u64>) {
        Self::check(range);
    }

    fn block(&mut self, block: Block<'_>) {
        Self::check(block.address..block.address + block.size);
        assert!(block.address.is_multiple_of(8));
        assert_eq!(block.head.len(), HEAD_WORDS.min(block.size as usize / 8));
        self.blocks += 1;
    }

    fn free(&mut self, range: Range<u64>) {
        Self::check(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        Self::check(range);
    }
}

fn cases(default: u64) -> u64 {
    std::env::var("MEMLEAK_FUZZ_CASES").map_or(default, |cases| cases.parse().unwrap())
}

pub fn survives_damage(allocator: Allocator) {
    let mut target = allocator.start();
    for command in
        ["mix 1500", "plant 1 400000", "mix-in-ended-thread 300", "thin-in-thread 3", "thin 5"]
    {
        target.ask(command);
    }
    let memory = LiveMemory::open(target.pid()).unwrap();
    let new_walker = || walkers().into_iter().find(|w| w.name() == allocator.heap).unwrap();
    let whole = allocator.walk(&target).totals.count;
    let (cases, mut mostly_counted) = (cases(100), 0);
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let (rarity, changes) = (rng.u32(1..11), rng.bool());
        let damaged =
            Damaged { memory: &memory, seed: seed.into(), rarity, changes, reads: 0.into() };
        let (mut walker, mut checker) = (new_walker(), Checker::default());
        // In half the cases the damage comes after the heap was found.
        if walker.recognise(if rng.bool() { &memory } else { &damaged }) {
            walker.walk(&damaged, &mut checker);
        }
        mostly_counted += u64::from(checker.blocks.abs_diff(whole) < whole / 4);
    }
    assert!(
        mostly_counted > cases / 10,
        "a little damage hid the heap in all but {mostly_counted}"
    );
}
