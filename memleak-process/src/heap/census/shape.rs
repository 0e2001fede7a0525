//! Sorts a block by its size and its first words, in a few nanoseconds and with no further read.

use std::ops::RangeInclusive;

use crate::heap::HEAD_WORDS;
use crate::heap::modules::Modules;
use crate::memory::WORD;

/// Larger blocks are grouped in four ranges for each doubling of their size.
const MAX_EXACT_SIZE: u64 = 128 << 10;
const MIN_ARRAY_SIZE: u64 = 256;

/// What a block looks like. Whether it is that is judged later, for all such blocks at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// It starts with this address in the program or a library: a vtable, if it is an object.
    Static(u64),
    Text,
    /// A colour, a parent and two children.
    MapNode,
    /// Two pointers.
    ListNode,
    PointerArray,
    Untyped,
}

impl Shape {
    #[inline(always)]
    pub fn of(head: &[u64], size: u64, modules: &Modules) -> Self {
        let is_link = |word: u64| word == 0 || is_pointer(word);
        match *head {
            [first, ..] if modules.at(first).is_some() => Self::Static(first),
            // The colour is an `int`, and what follows it is padding.
            [colour, parent, left, right, _, ..]
                if colour as u32 <= 1 && is_pointer(parent) && is_link(left) && is_link(right) =>
            {
                Self::MapNode
            }
            [first, second, ..] if is_pointer(first) && is_pointer(second) => {
                let is_long = size >= MIN_ARRAY_SIZE && head.len() == HEAD_WORDS;
                if is_long && head.iter().all(|&word| is_pointer(word)) {
                    Self::PointerArray
                } else {
                    Self::ListNode
                }
            }
            [first, second, ..] if is_text(first, second) => Self::Text,
            _ => Self::Untyped,
        }
    }

    /// A number that differs for each shape. No module lies in the first page.
    #[inline]
    pub fn code(self) -> u64 {
        match self {
            Self::Static(address) => address,
            Self::Text => 1,
            Self::MapNode => 2,
            Self::ListNode => 3,
            Self::PointerArray => 4,
            Self::Untyped => 0,
        }
    }
}

/// Aligned, and neither a small number nor beyond user space.
#[inline]
pub fn is_pointer(word: u64) -> bool {
    word & 0xffff_0000_0000_0007 == 0 && word >= 1 << 20
}

/// Eight printable characters, then more up to a zero byte.
#[inline]
fn is_text(first: u64, second: u64) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let is_printable = |byte: u8| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r');
    let has_no_zero = first.wrapping_sub(ONES) & !first & ONES << 7 == 0;
    first & ONES << 7 == 0
        && has_no_zero
        && first.to_ne_bytes().into_iter().all(is_printable)
        && second.to_ne_bytes().into_iter().take_while(|&byte| byte != 0).all(is_printable)
}

/// The largest size that is grouped with `size`.
#[inline]
pub fn size_class(size: u64) -> u64 {
    let size = size.clamp(1, 1 << 62);
    // Both are powers of two, and a division would cost as much as all the rest.
    ((size - 1) | (if size <= MAX_EXACT_SIZE { WORD } else { step(size) } - 1)) + 1
}

/// The sizes in a class, as a group's key has them.
pub fn sizes_in(class: u64) -> RangeInclusive<u64> {
    if class <= MAX_EXACT_SIZE { class..=class } else { class - step(class) + 1..=class }
}

fn step(size: u64) -> u64 {
    1 << ((size - 1).ilog2() - 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_sizes_lie_in_their_class() {
        assert_eq!([0, 5, 216, 128 << 10].map(size_class), [8, 8, 216, 128 << 10]);
        assert_eq!(sizes_in(size_class(200_000)), 196_609..=229_376);
        for size in [131_073, 163_840, 163_841, 1 << 20, (1 << 20) + 1, 1 << 50] {
            assert!(sizes_in(size_class(size)).contains(&size), "{size}");
        }
    }
}
