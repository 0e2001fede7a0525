//! Size classes: the groups within which a freed block makes room for a new one.

/// Chunks up to this size have a class each, 16 bytes apart.
const FINE_CHUNKS: u64 = 4096;
/// Classes below this one are glibc's chunk sizes; the rest are shared by the other allocators.
const FIRST_SLAB: u16 = 576;

plain! {
    /// Blocks that an allocator treats as interchangeable.
    #[derive(Default, PartialOrd, Ord)]
    pub struct SizeClass(pub u16);
}

impl SizeClass {
    /// One more than the highest class.
    pub const COUNT: u32 = 768;

    /// Stands for the interpreter's objects of one type, given a hash of it. These classes follow
    /// all that have counters.
    pub fn of_objects(hash: u64) -> Self {
        Self(Self::COUNT as u16 + hash as u8 as u16)
    }

    /// The class of a glibc chunk, from the size in its header.
    #[inline(always)]
    pub fn of_chunk(chunk: u64) -> Self {
        if chunk <= FINE_CHUNKS {
            return Self((chunk / 16) as u16);
        }
        Self(257 + geometric(chunk, 12, 3))
    }

    /// The class of the smallest glibc chunk that serves a request.
    #[inline(always)]
    pub fn of_chunk_request(size: u64) -> Self {
        Self::of_chunk((size.saturating_add(23) & !15).max(32))
    }

    /// The class of a request to a slab allocator. These are jemalloc's classes: 16 bytes apart up
    /// to 128, then four to a doubling. mimalloc's and tcmalloc's each fall within one of them.
    #[inline(always)]
    pub fn of_slab_request(size: u64) -> Self {
        Self(
            FIRST_SLAB
                + match size {
                    0..=8 => 0,
                    9..=128 => size.div_ceil(16) as u16,
                    _ => 9 + geometric(size, 7, 2),
                },
        )
    }
}

/// Some size classes, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassSet(pub [u64; ClassSet::WORDS]);

impl ClassSet {
    /// More than the classes need, but the verifier can see that a remainder by it is in range.
    pub const WORDS: usize = 16;

    /// The word that has a class's bit, and that bit.
    #[inline(always)]
    pub fn place(class: SizeClass) -> (usize, u64) {
        (usize::from(class.0 / 64) % Self::WORDS, 1 << (class.0 % 64))
    }

    pub fn iter(&self) -> impl Iterator<Item = SizeClass> {
        (0..64 * Self::WORDS as u16).map(SizeClass).filter(|&class| self.contains(class))
    }

    pub fn contains(&self, class: SizeClass) -> bool {
        let (word, bit) = Self::place(class);
        self.0[word] & bit != 0
    }
}

impl FromIterator<SizeClass> for ClassSet {
    fn from_iter<I: IntoIterator<Item = SizeClass>>(classes: I) -> Self {
        let mut set = Self::default();
        classes.into_iter().map(Self::place).for_each(|(word, bit)| set.0[word] |= bit);
        set
    }
}

/// Numbers the sizes above `2^first`, with `2^bits` steps to each doubling.
#[inline(always)]
fn geometric(size: u64, first: u32, bits: u32) -> u16 {
    let below = (size - 1).min((1 << 48) - 1);
    let doubling = log2(below);
    (((doubling - first) << bits) + ((below >> (doubling - bits)) as u32 & ((1 << bits) - 1)))
        as u16
}

/// The position of the highest set bit, 0 for 0. Branch-free, since BPF has no such instruction and
/// every branch multiplies the paths that the verifier follows.
#[inline(always)]
pub fn log2(value: u64) -> u32 {
    63 - (value | 1).leading_zeros()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn slab_classes_break_where_jemallocs_do() {
        let ends: Vec<u64> = (1..600)
            .filter(|&size| {
                SizeClass::of_slab_request(size) != SizeClass::of_slab_request(size + 1)
            })
            .collect();
        let jemalloc =
            [8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512];
        assert_eq!(ends, jemalloc);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn classes_rise_with_size_and_the_families_stay_apart(a: u64, b: u64, shift in 0..64u32) {
            let (small, large) = (a.min(b) >> shift, a.max(b) >> shift);
            prop_assert!(SizeClass::of_chunk_request(small) <= SizeClass::of_chunk_request(large));
            prop_assert!(SizeClass::of_slab_request(small) <= SizeClass::of_slab_request(large));
            prop_assert!(SizeClass::of_chunk(large) < SizeClass::of_slab_request(0));
            prop_assert!(u32::from(SizeClass::of_slab_request(large).0) < SizeClass::COUNT);
        }
    }
}
