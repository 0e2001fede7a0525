//! Starts `heap_shapes.c` on an allocator, and walks its heap.

use std::env;
use std::ops::Range;
use std::process::Command;

use memleak_process::heap::{Block, Totals, Visitor, walkers};
use memleak_process::memory::{LiveMemory, Memory};
use memleak_tests::{Program, Target};

/// What the program fills its blocks with.
pub const FILL: u64 = 0x5a5a_5a5a_5a5a_5a5a;

#[derive(Clone, Copy)]
pub struct Allocator {
    pub heap: &'static str,
    /// What the linker is given, unless the variable `MEMLEAK_LINK_<HEAP>` says otherwise.
    pub link: &'static str,
}

pub const JEMALLOC: Allocator = Allocator { heap: "jemalloc", link: "-ljemalloc" };
pub const STATIC_JEMALLOC: Allocator = Allocator { link: "-static -ljemalloc -lm", ..JEMALLOC };
pub const TCMALLOC: Allocator = Allocator { heap: "tcmalloc", link: "-ltcmalloc" };
pub const STATIC_TCMALLOC: Allocator =
    Allocator { link: "-l:libtcmalloc_minimal.a -lstdc++ -lm", ..TCMALLOC };
pub const MIMALLOC: Allocator = Allocator { heap: "mimalloc", link: "-lmimalloc" };
pub const MUSL: Allocator = Allocator { heap: "musl", link: "" };
pub const STATIC_MUSL: Allocator = Allocator { link: "-static", ..MUSL };

impl Allocator {
    pub fn start(self) -> Target {
        Target::start(&mut self.command())
    }

    pub fn command(self) -> Command {
        let link = env::var(format!("MEMLEAK_LINK_{}", self.heap.to_uppercase()));
        let link: Vec<_> = link.as_deref().unwrap_or(self.link).split_whitespace().collect();
        let program = Program::new("heap_shapes.c").flags(&["-fno-builtin", "-s"]).flags(&link);
        if self.heap == "musl" { program.musl() } else { program }.command()
    }

    #[track_caller]
    pub fn walk(self, target: &Target) -> Walk {
        Walk::of(self.heap, &LiveMemory::open(target.pid()).unwrap())
    }
}

/// All that a walker said.
#[derive(Default)]
pub struct Walk {
    pub totals: Totals,
    /// With their first words.
    pub blocks: Vec<(Range<u64>, Option<u64>)>,
    pub free: Vec<Range<u64>>,
}

impl Walk {
    #[track_caller]
    pub fn of(heap: &str, memory: &dyn Memory) -> Self {
        let mut walker = walkers().into_iter().find(|walker| walker.name() == heap).unwrap();
        assert!(walker.recognise(memory), "{heap} is not recognised");
        let mut walk = Self::default();
        walker.walk(memory, &mut walk);
        walk
    }

    pub fn count_of(&self, size: i64) -> u64 {
        self.totals.sizes.get(&(size as u64)).copied().unwrap_or(0)
    }

    /// Sorted and joined.
    pub fn owned(&self) -> Vec<Range<u64>> {
        let mut owned = self.totals.owned.clone();
        owned.sort_by_key(|range| range.start);
        owned.dedup_by(|next, before| {
            let touches = next.start <= before.end;
            before.end = if touches { before.end.max(next.end) } else { before.end };
            touches
        });
        owned
    }

    #[track_caller]
    pub fn assert_apart_and_owned(&self) {
        let blocks = self.blocks.iter().map(|(range, _)| range);
        let mut ranges: Vec<_> = blocks.chain(&self.free).collect();
        ranges.sort_by_key(|range| range.start);
        for pair in ranges.windows(2) {
            assert!(pair[0].end <= pair[1].start, "{pair:x?} overlap");
        }
        let owned = self.owned();
        for range in ranges {
            let owner = owned.get(owned.partition_point(|owner| owner.end < range.end));
            assert!(
                owner.is_some_and(|owner| owner.start <= range.start),
                "{range:x?} is not owned"
            );
        }
    }
}

impl Visitor for Walk {
    fn owned(&mut self, range: Range<u64>) {
        self.totals.owned(range);
    }

    fn block(&mut self, block: Block<'_>) {
        self.blocks.push((block.address..block.address + block.size, block.head.first().copied()));
        self.totals.block(block);
    }

    fn free(&mut self, range: Range<u64>) {
        self.free.push(range.clone());
        self.totals.free(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        self.totals.unread(range);
    }
}

#[track_caller]
pub fn assert_within(percent: f64, what: &str, counted: u64, truth: i64) {
    let error = 100.0 * (counted as f64 / truth as f64 - 1.0);
    println!("{what}: counted {counted} of {truth}, {error:+.3}%");
    assert!(error.abs() <= percent, "{what}: counted {counted}, but there are {truth}");
}
