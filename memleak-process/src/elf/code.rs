//! A file's instructions, decoded where they are asked for.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use super::arch::{Instruction, MAX_INSTRUCTION_BYTES};
use super::file::Elf;

const BLOCK: u64 = 4096;
const MAX_BLOCKS: usize = 1024;
/// This bounds the time of every analysis. jemalloc takes a tenth of it.
const MAX_DECODED: u32 = 1 << 20;

pub struct Code<'a> {
    pub elf: &'a Elf,
    /// By offset in the file. Each runs on into the next, for the instruction that straddles them.
    blocks: RefCell<FxHashMap<u64, Vec<u8>>>,
    allowance: Cell<u32>,
}

impl<'a> Code<'a> {
    pub fn new(elf: &'a Elf) -> Self {
        Self { elf, blocks: RefCell::default(), allowance: Cell::new(MAX_DECODED) }
    }

    /// `None` outside executable segments, where the bytes are no instruction, and past the limit.
    pub fn at(&self, address: u64) -> Option<Instruction> {
        self.allowance.set(self.allowance.get().checked_sub(1)?);
        let rest = self.elf.code_from(address)?;
        let (start, skip) = (rest.offset / BLOCK * BLOCK, (rest.offset % BLOCK) as usize);
        let mut blocks = self.blocks.borrow_mut();
        if !blocks.contains_key(&start) {
            if blocks.len() == MAX_BLOCKS {
                blocks.clear();
            }
            let size = (BLOCK + MAX_INSTRUCTION_BYTES as u64).min(self.elf.reader.size - start);
            blocks.insert(start, self.elf.reader.read(start, size).ok()?);
        }
        let size = rest.size.min(MAX_INSTRUCTION_BYTES as u64) as usize;
        (self.elf.arch.decode)(&blocks[&start][skip..][..size], address)
    }

    /// Instructions in the order of their addresses, wherever they may jump.
    pub fn from(&self, address: u64) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.at(address), |previous| self.at(previous.end))
    }
}
