//! Real interpreters, seen through memory that gets some words wrong. `MEMLEAK_FUZZ_CASES` asks for
//! more cases than the few that run by default.

use std::cell::Cell;
use std::ops::Range;

use fastrand::Rng;
use memleak_process::memory::{Memory, Page, Region, Thread};
use memleak_process::runtime::{self, Exports, Kind, Unsupported};
use memleak_tests::{Program, Target};

use crate::{live, perl, python, start};

/// `change` gets the address of each read, and what was read.
struct Changed<'a, F>(&'a dyn Memory, F);

impl<F: Fn(u64, &mut [u8])> Memory for Changed<'_, F> {
    fn regions(&self) -> &[Region] {
        self.0.regions()
    }

    fn threads(&self) -> &[Thread] {
        self.0.threads()
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        self.0.pages(range, visit);
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let unread = self.0.read(address, bytes);
        self.1(address, bytes);
        unread
    }
}

#[track_caller]
fn refusal(memory: &dyn Memory) -> Unsupported {
    let (heaps, mut unsupported) = runtime::count(memory);
    assert_eq!((heaps, runtime::holders(memory), unsupported.len()), (vec![], vec![], 1));
    unsupported.remove(0)
}

/// With one byte changed, at an offset from a symbol.
#[track_caller]
fn refusal_with(target: &Target, symbol: &str, offset: u64, value: u8) -> Unsupported {
    let memory = live(target);
    let address = Exports::read(&memory).address(symbol).unwrap() + offset;
    refusal(&Changed(&memory, |start, bytes: &mut [u8]| {
        bytes.get_mut(address.wrapping_sub(start) as usize).map(|byte| *byte = value).unwrap_or(());
    }))
}

#[test]
fn an_unknown_version_gets_a_note_and_no_names() {
    let note = refusal_with(&start(&mut perl(), &[]), "PL_version", 0, 98).to_string();
    assert!(note.contains("Perl 5.98, and memleak reads Perl 5.32 to 5.42"), "{note}");
    let note = refusal(&live(&Program::new("runtime/not_python.c").flags(&["-rdynamic"]).start()));
    assert!(note.to_string().contains("Python 3.99, and memleak reads Python 3.9 to"), "{note}");
}

#[test]
fn a_free_threaded_python_gets_a_note_and_no_names() {
    let target = Program::new("runtime/not_python.c").flags(&["-rdynamic", "-DNO_GIL"]).start();
    assert_eq!(refusal(&live(&target)), Unsupported::FreeThreaded);
}

#[test]
fn a_layout_that_fails_its_checks_gets_a_note_and_no_names() {
    let larger_tuples = refusal_with(&start(&mut python(), &[]), "PyTuple_Type", 32, 48);
    let debug_allocator = refusal(&live(&start(python().env("PYTHONMALLOC", "debug"), &[])));
    let perl = start(&mut perl(), &[]);
    let memory: &dyn Memory = &live(&perl);
    let minor = memory.word(Exports::read(memory).address("PL_version").unwrap()) as u8;
    let other_stashes = refusal_with(&perl, "PL_version", 0, if minor < 36 { 36 } else { 32 });
    for refusal in [larger_tuples, debug_allocator, other_stashes] {
        assert!(matches!(refusal, Unsupported::Layout { .. }), "{refusal}");
    }
}

#[test]
fn a_native_program_has_no_runtime() {
    let target = Program::new("leak.c").start();
    assert_eq!(runtime::count(&live(&target)), (vec![], vec![]));
}

/// Damages one word in a thousand to one in ten, outside the files' mappings so that the runtime is
/// often still recognised. In odd cases each read has other damage, as in a heap that changes.
fn survives_damage(target: &Target, class: &str) {
    let memory: &dyn Memory = &live(target);
    let cases = std::env::var("MEMLEAK_FUZZ_CASES").map_or(6, |cases| cases.parse().unwrap());
    let resident: u64 = memory.regions().iter().map(|region| region.resident_bytes).sum();
    let mut counted = 0;
    for case in 0..cases {
        let reads = Cell::new(0u64);
        let damaged = Changed(memory, |start, bytes: &mut [u8]| {
            reads.set(reads.get() + 1);
            assert!(reads.get() < 3_000_000, "case {case} does not end");
            let words = bytes.as_chunks_mut::<8>().0;
            let is_heap = memory.region_at(start).is_some_and(Region::is_anonymous);
            let mut rng = Rng::with_seed(start ^ case << 48 ^ (case % 2 * reads.get()));
            let spacing = [2000, 2000, 200, 200, 20, 20][case as usize % 6];
            let mut index = rng.usize(..spacing);
            while is_heap && index < words.len() {
                let word = u64::from_le_bytes(words[index]);
                words[index] = match rng.u8(..7) {
                    0 => 0,
                    1 => u64::MAX << rng.u32(..64),
                    2 => word ^ 1 << rng.u32(..64),
                    3 => word.wrapping_add(8 << rng.u32(..8)),
                    // These make rings.
                    4 => start + 8 * (index as u64).saturating_sub(rng.u64(..4)),
                    5 => u64::from_le_bytes(words[rng.usize(..words.len())]),
                    _ => rng.u64(..) >> rng.u32(..64),
                }
                .to_le_bytes();
                index += 1 + rng.usize(..spacing);
            }
        });
        for heap in runtime::count(&damaged).0 {
            assert!(heap.groups.iter().map(|group| group.count).sum::<u64>() <= resident / 16);
            counted += heap.groups.iter().filter(|g| g.kind == Kind::Type(class.into())).count();
        }
        for held in runtime::holders(&damaged) {
            assert!(held.holdings.iter().all(|holding| holding.bytes <= held.retained_bytes));
        }
    }
    assert!(counted > 0, "no case got as far as counting");
}

#[test]
fn a_damaged_python_heap_is_read_to_an_end() {
    survives_damage(&start(&mut python(), &["plant", "leak", "cycles"]), "shop.Visitor");
}

#[test]
fn a_damaged_perl_heap_is_read_to_an_end() {
    survives_damage(&start(&mut perl(), &["plant", "leak", "cycles"]), "Shop::Visitor");
}
