//! Adds up the blocks that the walkers hand out.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Heap;
use super::shape::{Shape, size_class};
use crate::heap::modules::Modules;
use crate::heap::{Block, Visitor};
use crate::memory::{MAX_ADDRESS, Memory, RangeSetBuilder, Residency};

/// Beyond so many buckets, blocks of a new shape go without one. The sizes add 17,000 a heap.
const MAX_BUCKETS: usize = 60_000;
const MAX_SAMPLES: usize = 8;

/// A shape's code, and a size class with the heap's number in its low bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64, u64);

impl Key {
    #[inline]
    fn new(heap: usize, shape: Shape, size: u64) -> Self {
        Self(shape.code(), size_class(size) | heap as u64)
    }
}

/// The blocks of one heap, shape and size class. Buckets that get the same type become one group.
pub struct Bucket {
    pub heap: usize,
    pub shape: Shape,
    pub min_size: u64,
    pub max_size: u64,
    pub count: u64,
    pub bytes: u64,
    pub resident_bytes: u64,
    samples: [u64; MAX_SAMPLES],
    sampled: usize,
    /// Every so many blocks, one is a sample. A power of two.
    stride: u64,
}

impl Bucket {
    pub fn samples(&self) -> &[u64] {
        &self.samples[..self.sampled]
    }

    #[cold]
    fn sample(&mut self, address: u64) {
        if self.sampled == MAX_SAMPLES {
            self.samples = std::array::from_fn(|index| self.samples[index * 2 % MAX_SAMPLES]);
            (self.sampled, self.stride) = (MAX_SAMPLES / 2, self.stride * 2);
        }
        self.samples[self.sampled] = address;
        self.sampled += 1;
    }
}

#[derive(Default)]
pub struct Buckets {
    pub list: Vec<Bucket>,
    indexes: FxHashMap<Key, u32>,
    /// Neighbours are often alike.
    recent: Option<(Key, u32)>,
}

impl Buckets {
    /// The bucket that such a block was counted in, or else would be without its shape.
    #[inline]
    pub fn find(&self, heap: usize, shape: Shape, size: u64) -> Option<usize> {
        let find = |shape| self.indexes.get(&Key::new(heap, shape, size));
        find(shape).or_else(|| find(Shape::Untyped)).map(|&index| index as usize)
    }

    #[inline]
    fn entry(&mut self, heap: usize, shape: Shape, size: u64) -> &mut Bucket {
        let key = Key::new(heap, shape, size);
        let index = match self.recent {
            Some((recent, index)) if recent == key => index,
            _ => {
                let known = self.indexes.get(&key).copied();
                let index = known.unwrap_or_else(|| self.add(heap, shape, size));
                self.recent = Some((key, index));
                index
            }
        };
        &mut self.list[index as usize]
    }

    #[cold]
    fn add(&mut self, heap: usize, shape: Shape, size: u64) -> u32 {
        let shape = if self.list.len() < MAX_BUCKETS { shape } else { Shape::Untyped };
        *self.indexes.entry(Key::new(heap, shape, size)).or_insert_with(|| {
            self.list.push(Bucket {
                heap,
                shape,
                min_size: size,
                max_size: size,
                count: 0,
                bytes: 0,
                resident_bytes: 0,
                samples: [0; MAX_SAMPLES],
                sampled: 0,
                stride: 1,
            });
            self.list.len() as u32 - 1
        })
    }
}

/// Visits one heap.
pub struct Tally<'a> {
    number: usize,
    modules: &'a Modules,
    buckets: &'a mut Buckets,
    residency: Residency<'a>,
    /// Only its free and unread bytes are filled in here.
    pub heap: Heap,
    pub owned: RangeSetBuilder,
}

impl<'a> Tally<'a> {
    /// `number` is below 8.
    pub fn new(
        memory: &'a dyn Memory,
        modules: &'a Modules,
        buckets: &'a mut Buckets,
        number: usize,
    ) -> Self {
        let (residency, heap, owned) = (Residency::new(memory), Heap::default(), <_>::default());
        Self { number, modules, buckets, residency, heap, owned }
    }
}

impl Visitor for Tally<'_> {
    fn owned(&mut self, range: Range<u64>) {
        self.owned.add(range.start..range.end.min(MAX_ADDRESS));
    }

    #[inline]
    fn block(&mut self, Block { address, size, head }: Block<'_>) {
        let resident = self.residency.bytes(address..address.saturating_add(size));
        let bucket = self.buckets.entry(self.number, Shape::of(head, size, self.modules), size);
        if bucket.count & (bucket.stride - 1) == 0 {
            bucket.sample(address);
        }
        bucket.count += 1;
        bucket.bytes = bucket.bytes.saturating_add(size);
        bucket.resident_bytes += resident;
        (bucket.min_size, bucket.max_size) = (bucket.min_size.min(size), bucket.max_size.max(size));
    }

    fn free(&mut self, range: Range<u64>) {
        self.heap.free_bytes += self.residency.bytes(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        self.heap.unread_bytes += self.residency.bytes(range);
    }
}
