//! Small reads at scattered addresses, through a cache of pages and within a budget.

use zerocopy::IntoBytes;

use crate::memory::{MAX_ADDRESS, Memory, PAGE, WORD};

const CACHED_PAGES: usize = 2048;
const PAGE_WORDS: usize = (PAGE / WORD) as usize;
/// A search reads each word a few times. Only a heap whose parts overlap can take this many.
const MAX_READS_PER_WORD: u64 = 32;
/// What loading a page takes from the budget.
const PAGE_COST: u64 = 8;
pub const MAX_NAME: u64 = 200;

pub struct Reader<'a> {
    pub memory: &'a dyn Memory,
    /// The number of the page that each slot holds.
    slots: Vec<u64>,
    words: Vec<u64>,
    /// The number of words that the process has written.
    heap_words: u64,
    budget: u64,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        let regions = memory.regions().iter().filter(|region| region.is_private());
        let bytes = regions.fold(0, |sum: u64, region| sum.saturating_add(region.resident_bytes));
        let heap_words = bytes.min(MAX_ADDRESS) / WORD;
        Self {
            memory,
            slots: vec![u64::MAX; CACHED_PAGES],
            words: vec![0; CACHED_PAGES * PAGE_WORDS],
            heap_words,
            budget: MAX_READS_PER_WORD * heap_words + (1 << 20),
        }
    }

    /// From then on all memory reads as zeros.
    pub fn is_exhausted(&self) -> bool {
        self.budget == 0
    }

    /// The word that has the byte at `address` in it.
    #[inline]
    pub fn word(&mut self, address: u64) -> u64 {
        if self.budget == 0 {
            return 0;
        }
        self.budget -= 1;
        let page = address / PAGE;
        let slot = page as usize % CACHED_PAGES;
        if self.slots[slot] != page {
            self.load(page, slot);
        }
        self.words[slot * PAGE_WORDS + (address % PAGE / WORD) as usize]
    }

    /// Zero for a word that cannot be an address, so that adding an offset cannot overflow.
    #[inline]
    pub fn pointer(&mut self, address: u64) -> u64 {
        pointer(self.word(address))
    }

    pub fn u32(&mut self, address: u64) -> u32 {
        (self.word(address) >> (address % WORD * 8)) as u32
    }

    pub fn byte(&mut self, address: u64) -> u8 {
        self.u32(address) as u8
    }

    /// `count`, if an array of that many words at `address` can exist; otherwise zero.
    pub fn checked_length(&self, address: u64, count: u64) -> u64 {
        let is_mapped = |address| self.memory.region_at(address).is_some();
        let fits = count <= self.heap_words && is_mapped(address + count.saturating_sub(1) * WORD);
        if fits { count } else { 0 }
    }

    /// A name in UTF-8 or else Latin-1.
    pub fn name(&mut self, address: u64, length: u64) -> Option<String> {
        (1..=MAX_NAME).contains(&length).then_some(())?;
        let bytes: Vec<u8> = (address..address + length).map(|at| self.byte(at)).collect();
        let latin1 = |bytes: &[u8]| bytes.iter().map(|&byte| char::from(byte)).collect();
        printable(String::from_utf8(bytes).unwrap_or_else(|error| latin1(error.as_bytes())))
    }

    /// The name that the pointer at `address` leads to, which ends with a zero byte.
    pub fn c_name_at(&mut self, address: u64) -> Option<String> {
        let text = self.pointer(address);
        let length = (0..=MAX_NAME).find(|index| self.byte(text + index) == 0)?;
        self.name(text, length)
    }

    #[cold]
    fn load(&mut self, page: u64, slot: usize) {
        self.budget = self.budget.saturating_sub(PAGE_COST);
        self.slots[slot] = page;
        self.memory.read(page * PAGE, self.words[slot * PAGE_WORDS..][..PAGE_WORDS].as_mut_bytes());
    }
}

#[inline]
pub fn pointer(word: u64) -> u64 {
    if word < MAX_ADDRESS { word } else { 0 }
}

pub fn printable(name: String) -> Option<String> {
    (!name.is_empty() && !name.chars().any(char::is_control)).then_some(name)
}

/// Whether source code could have this as a variable's name. Any other key is the program's data.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}
