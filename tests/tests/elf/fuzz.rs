//! Feeds the parsers damaged files. They may refuse one, but must not panic, and what they return
//! must still keep its promises. `PROPTEST_CASES=100000` makes a long run.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::fixture::{ARM_GCC, compile, in_memory};
use memleak_process::elf::internals::{Elf, coverage, discover, rows};
use memleak_process::elf::{Pool, ProbeOptions};

/// An allocator with a switch, a PLT, tail calls and musl's mark, in a few kilobytes.
const ALLOCATOR: &str = "
    void *grow(long), *memset(void *, int, long), *bins[8], *_dl_debug_addr;
    void *malloc(long n) { void **p = bins[n & 7]; return p ? (bins[n & 7] = *p, p) : grow(n); }
    void *calloc(long n, long m) { return memset(malloc(n * m), 0, n * m); }
    void free(void **p) { if (p) *p = bins[0], bins[0] = p; }
    void _dl_debug_state(void) {}
    void *get(void *pool, long n) {
        switch (n) {
        case 1: return bins[1]; case 2: return grow(9); case 3: return malloc(1) + 1;
        case 4: return pool; case 5: return __builtin_alloca(n); default: return 0;
        }
    }
    __asm__(\".fill 600, 4, 0x50555d58\");";

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let flags = "-O2 -shared -fPIC -nostdlib -fno-builtin -Wl,-z,noseparate-code,-z,norelro";
    let variants = [("gcc", ""), ("gcc", "-s -Wl,--hash-style=sysv"), (ARM_GCC, "")];
    let mut seeds = Vec::new();
    for (compiler, more) in variants {
        let library = compile(compiler, "c", &format!("{flags} {more}"), ALLOCATOR);
        let whole = std::fs::read(&library.path).unwrap();
        let mut without_sections = whole.clone();
        without_sections[60..64].fill(0);
        seeds.extend([whole, without_sections]);
    }
    seeds
});

/// Bytes to write over a file: noise, or a number at the edge of some range.
fn damage() -> impl Strategy<Value = Vec<u8>> {
    let edges = vec![0, 1, 0x7f, 0xffff, 1 << 31, u32::MAX.into(), 1 << 32, 1 << 63, u64::MAX];
    let edge = (select(edges), 0..16u64, select(vec![2, 4, 8]));
    prop_oneof![
        prop::collection::vec(any::<u8>(), 1..4),
        edge.prop_map(|(edge, less, width)| edge.wrapping_sub(less).to_le_bytes()[..width].to_vec()),
    ]
}

fn examine(image: &[u8]) {
    let Ok(elf) = Elf::open(in_memory(image)) else { return };
    if let Ok(rows) = rows(&elf) {
        assert!(rows[0].start == 0 && rows.is_sorted_by(|a, b| a.start < b.start));
        assert!(coverage(&elf).is_ok_and(|it| it.missing <= it.total));
    }
    for return_probes in [true, false] {
        let pools = vec!["alloc=get:2".parse().unwrap()];
        let Ok(found) =
            discover(&elf, &ProbeOptions { prefix: None, pools, return_probes }, || {
                Some(in_memory(image))
            })
        else {
            continue;
        };
        for (index, probe) in found.probes.iter().enumerate() {
            assert!(found.probes[..index].iter().all(|other| other.offset != probe.offset));
            let holds = |start: u64, size| (start..start + size).contains(&probe.offset);
            assert!(elf.code_segments().any(|segment| holds(segment.offset, segment.size)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused(
        seed: Index,
        edits in prop::collection::vec((any::<Index>(), damage()), 1..40),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let mut image = seed.get(&SEEDS).clone();
        for (place, bytes) in edits {
            let at = place.index(image.len() - 8) / bytes.len() * bytes.len();
            image[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        image.truncate(cut.map_or(usize::MAX, |cut| cut.index(image.len())));
        examine(&image);
    }

    #[test]
    fn a_pool_is_parsed_or_refused(text in "((alloc|calloc|realloc|free|x)?=?[a-bé]{0,2}(:[0-9]{0,3}){0,3},?){0,3}") {
        if let Ok(pool) = text.parse::<Pool>() {
            prop_assert!(pool.names().count() > 0 && pool.names().all(|name| !name.is_empty()));
        }
    }
}
