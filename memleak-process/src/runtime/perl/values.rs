//! Reads values' heads, hashes and pads.

use super::layout::*;
use crate::memory::WORD;
use crate::runtime::reader::{Reader, pointer};

/// Perl splits a hash long before a bucket has this many entries.
const MAX_CHAIN: usize = 256;
const MAX_STASH_BUCKETS: u64 = 1 << 16;
/// Of recursion. Each level has a pad.
const MAX_PADS: u64 = 1024;

#[derive(Clone, Copy)]
pub struct Head {
    pub body: u64,
    pub references: u32,
    pub flags: u32,
    /// A string, a referent, an array's elements, a hash's buckets or a glob's slots.
    pub data: u64,
}

impl Head {
    pub fn new([body, counts, data]: [u64; 3]) -> Self {
        let (references, flags) = (counts as u32, (counts >> 32) as u32);
        Self { body: pointer(body), references, flags, data: pointer(data) }
    }

    pub fn r#type(&self) -> u8 {
        self.flags as u8
    }

    pub fn is(&self, r#type: u8) -> bool {
        self.r#type() == r#type && self.references > 0
    }

    pub fn is_live(&self) -> bool {
        self.r#type() <= PVOBJ && self.references > 0
    }

    pub fn is_reference(&self) -> bool {
        self.flags & IS_REFERENCE != 0 && self.r#type() <= PVLV
    }

    pub fn is_glob(&self) -> bool {
        matches!(self.r#type(), PVGV | PVLV) && self.flags & GLOB_MASK == GLOB_HAS_SLOTS
    }
}

pub struct Values<'a> {
    pub reader: Reader<'a>,
    pub layout: Layout,
}

impl Values<'_> {
    pub fn head(&mut self, value: u64) -> Head {
        Head::new([0, 8, 16].map(|offset| self.reader.word(value + offset)))
    }

    /// The name of the package, if `value` is a stash.
    pub fn package(&mut self, value: u64) -> Option<String> {
        let head = self.head(value);
        (head.is(PVHV) && head.flags & HASH_HAS_AUX != 0).then_some(())?;
        let aux = match self.layout.has_aux_in_body {
            true => head.body + HASH_AUX,
            false => head.data + self.bucket_count(&head) * WORD,
        };
        let mut key = self.reader.pointer(aux);
        // A stash with several names has an array of them.
        if self.reader.u32(aux + AUX_NAME_COUNT) != 0 {
            key = self.reader.pointer(key);
        }
        self.key(key)
    }

    /// A hash, a length and the text.
    fn key(&mut self, key: u64) -> Option<String> {
        let length = self.reader.u32(key + 4);
        self.reader.name(key + 8, length.into())
    }

    pub fn bucket_count(&mut self, hash: &Head) -> u64 {
        let count = self.reader.pointer(hash.body + HASH_MAX) + 1;
        self.reader.checked_length(hash.data, count)
    }

    /// Visits the key and the value of each entry in one bucket.
    pub fn bucket(&mut self, hash: &Head, index: u64, mut visit: impl FnMut(u64, u64)) {
        let mut entry = self.reader.pointer(hash.data + index * WORD);
        for _ in 0..MAX_CHAIN {
            if entry == 0 {
                break;
            }
            visit(self.reader.pointer(entry + 8), self.reader.pointer(entry + 16));
            entry = self.reader.pointer(entry);
        }
    }

    /// Sorted, since a hash's own order differs from run to run.
    pub fn symbols(&mut self, stash: u64) -> Vec<(String, u64)> {
        let (head, mut entries) = (self.head(stash), Vec::new());
        for index in 0..self.bucket_count(&head).min(MAX_STASH_BUCKETS) {
            if entries.len() as u64 <= MAX_STASH_BUCKETS && !self.reader.is_exhausted() {
                self.bucket(&head, index, |key, value| entries.push((key, value)));
            }
        }
        let named = entries.into_iter().filter_map(|(key, value)| Some((self.key(key)?, value)));
        let mut symbols: Vec<_> = named.collect();
        symbols.sort_unstable();
        symbols
    }

    /// The number of elements at `elements`, from the index of the last.
    pub fn length(&mut self, body: u64, elements: u64) -> u64 {
        let count = self.reader.word(body + ARRAY_LAST).wrapping_add(1);
        self.reader.checked_length(elements, count)
    }

    /// A sub's list of names, and its pads: the arrays of its variables.
    pub fn pads(&mut self, code: &Head) -> (u64, Vec<u64>) {
        let reader = &mut self.reader;
        if reader.u32(code.body + CODE_FLAGS) & CODE_IS_NATIVE != 0 {
            return (0, Vec::new());
        }
        let list = reader.pointer(code.body + CODE_PADS);
        let (last, array) = (reader.word(list).min(MAX_PADS), reader.pointer(list + 8));
        let names = reader.pointer(array);
        let pads = (1..=last).map(|depth| reader.pointer(array + depth * WORD));
        (names, pads.take_while(|&pad| pad != 0).collect())
    }
}
