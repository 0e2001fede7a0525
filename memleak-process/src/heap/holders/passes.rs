//! The order in which blocks are looked for: from the roots, once more if the process runs, and
//! last among those that are lost.

use std::ops::Range;

use super::index::Row;
use super::reader::Reader;
use super::search::{Lost, STRIDE, Search};
use super::survey::{Roots, may_hold};
use super::{Root, UnnamedGlobal};
use crate::heap::modules::file_name;
use crate::heap::symbols::SymbolTable;
use crate::heap::{Group, HEAD_WORDS, Kind};
use crate::memory::{Memory, WORD};

/// In a stripped file, pointers at most this far apart are taken for one variable's.
const NEIGHBOURS: u64 = 64;
/// So many of those are kept, for naming them afterwards.
const MAX_OFFSETS: usize = 16;
/// Beyond so many roots, further globals go by their module alone.
const MAX_ROOTS: usize = 1 << 14;

impl Search<'_> {
    pub fn follow_globals(&mut self, memory: &dyn Memory, roots: &Roots, symbols: &SymbolTable) {
        let mut reader = Reader::new(memory);
        for range in &roots.globals {
            self.follow_variables(range.clone(), symbols, &mut reader);
        }
        self.run(&mut reader);
    }

    /// Each sort of root gets all that it can reach before the next sort has its turn.
    pub fn follow_other_roots(&mut self, memory: &dyn Memory, roots: Roots) {
        let mut reader = Reader::new(memory);
        for (range, root) in roots.stacks {
            let node = self.tree.root(root);
            self.add_range(range, node);
        }
        self.run(&mut reader);
        for thread in memory.threads().iter().filter(|thread| !thread.registers.is_empty()) {
            let node = self.tree.root(Root::Register(thread.tid, thread.name.clone()));
            thread.registers.iter().for_each(|&value| _ = self.follow(value, node));
        }
        self.run(&mut reader);
        let node = self.tree.root(Root::OtherMemory);
        roots.other.into_iter().for_each(|range| self.add_range(range, node));
        self.run(&mut reader);
    }

    fn follow_variables(&mut self, range: Range<u64>, symbols: &SymbolTable, reader: &mut Reader) {
        let modules = self.grouping.modules;
        let Some(module) = modules.at(range.start) else { return };
        // The variable at hand: its node, its last address so far, and whether it has a symbol.
        let mut current: Option<(u32, u64, bool)> = None;
        for start in range.clone().step_by(STRIDE as usize) {
            reader.resident(start..range.end.min(start + STRIDE), |first, words| {
                for (at, &word) in (first..).step_by(WORD as usize).zip(words) {
                    if !may_hold(&self.index, modules, word) {
                        continue;
                    }
                    let has_room = self.tree.roots.len() < MAX_ROOTS;
                    let mut global = |name| self.tree.root(Root::Global(name));
                    let variable = match (current, symbols.at(at).filter(|_| has_room)) {
                        (Some(variable @ (_, last, true)), _) if at <= last => variable,
                        (_, Some(symbol)) => {
                            (global(symbol.name.clone()), symbol.range.end - 1, true)
                        }
                        (Some((node, last, false)), _) if at - last <= NEIGHBOURS => {
                            (node, at, false)
                        }
                        _ if has_room => {
                            let offset = at.wrapping_sub(module.bias);
                            let name = format!("{}+{offset:#x}", file_name(&module.path));
                            let node = global(name.clone());
                            let (module, offsets) = (module.path.clone(), Default::default());
                            self.tree.unnamed.entry(node).or_insert(UnnamedGlobal {
                                name,
                                module,
                                offsets,
                            });
                            (node, at, false)
                        }
                        _ => (global(file_name(&module.path)), at, false),
                    };
                    if let Some(UnnamedGlobal { offsets, .. }) =
                        self.tree.unnamed.get_mut(&variable.0)
                    {
                        if offsets.len() == MAX_OFFSETS {
                            offsets.pop_last();
                        }
                        offsets.insert(at.wrapping_sub(module.bias));
                    }
                    current = Some(variable);
                    self.follow(word, variable.0);
                }
            });
            if self.is_crowded() {
                self.run(reader);
            }
            if self.meter.is_cancelled() {
                return;
            }
        }
    }

    pub fn has_deferred(&self) -> bool {
        self.deferred.as_ref().is_some_and(|deferred| !deferred.is_empty())
    }

    pub fn follow_deferred(&mut self, memory: &dyn Memory) {
        let deferred = self.deferred.take().unwrap_or_default();
        deferred.into_iter().for_each(|(word, node)| _ = self.follow(word, node));
        self.tree.nodes.iter_mut().for_each(|node| node.deferred = 0);
        self.deferred = Some(Vec::new());
        self.run(&mut Reader::new(memory));
    }

    /// The end of the second look. Nothing can come to point to a lost block, so every block that
    /// has been reached, or is newer than the first walk, is a root now.
    pub fn follow_all_but_suspects(&mut self, memory: &dyn Memory) {
        self.deferred = None;
        self.index
            .update(|row| (row.open, row.marked) = (row.open & row.marked, row.open | row.marked));
        if !self.index.has_open_blocks() {
            return;
        }
        let (mut reader, node) = (Reader::new(memory), self.tree.root(Root::Changing));
        self.each_word(
            &mut reader,
            |row| row.marked & !row.open,
            |search, _, word| {
                search.follow(word, node);
            },
        );
        self.run(&mut reader);
    }

    /// Adds the blocks that are still open to the tree, each below the lost block that has it.
    pub fn group_lost(&mut self, memory: &dyn Memory, groups: &[Group]) {
        self.deferred = None;
        self.lost = Some(Lost { bytes_by_group: vec![0; groups.len()], labelled: Vec::new() });
        let (mut reader, node) = (Reader::new(memory), self.tree.root(Root::Lost));

        // From here on, an open block is marked if another points to it.
        self.index.update(|row| row.marked = 0);
        self.each_word(
            &mut reader,
            |row| row.open,
            |search, block, word| {
                if let Some(place) = search.index.find(word).filter(|_| !block.contains(&word)) {
                    search.index.row_mut(place).marked |= place.bit();
                }
            },
        );
        for segment in self.index.sorted() {
            for place in self.index.select(segment, |row| row.open & !row.marked) {
                self.reach(place, node);
            }
            if self.is_crowded() {
                self.run(&mut reader);
            }
        }
        self.run(&mut reader);

        // What is left are cycles and what hangs off them. The best start is an object that points
        // to another of these blocks.
        for (needs_class, needs_pointer) in [(true, true), (false, true), (false, false)] {
            for segment in self.index.sorted() {
                let places = self.index.select(segment, |row| row.open);
                for (place, others) in places.iter().copied().zip((0..places.len()).rev()) {
                    if self.index.row(place).open & place.bit() == 0 || self.meter.is_cancelled() {
                        continue;
                    }
                    let block = self.index.block(place);
                    let head = block.start..block.end.min(block.start + HEAD_WORDS as u64 * WORD);
                    let (head, size) = (reader.small(head, others), block.end - block.start);
                    let group = self.grouping.group_of(self.index.heap(place), head, size);
                    if needs_class && group.is_none_or(|g| groups[g as usize].kind != Kind::Class) {
                        continue;
                    }
                    let mut points = !needs_pointer;
                    reader.any(block, others, |words| {
                        let mut targets = words.iter().filter_map(|&word| self.index.find(word));
                        points |= targets
                            .any(|to| to != place && self.index.row(to).open & to.bit() != 0);
                    });
                    if points {
                        self.reach(place, node);
                        self.run(&mut reader);
                    }
                }
            }
        }
    }

    /// Visits every word of the blocks that `select` picks, in the order of their addresses.
    fn each_word(
        &mut self,
        reader: &mut Reader,
        select: impl Fn(&Row) -> u64,
        visit: impl Fn(&mut Self, &Range<u64>, u64),
    ) {
        for segment in self.index.sorted() {
            if self.meter.is_cancelled() {
                return;
            }
            let places = self.index.select(segment, &select);
            for &place in &places {
                let block = self.index.block(place);
                reader.any(block.clone(), places.len(), |words| {
                    words.iter().for_each(|&word| visit(self, &block, word));
                });
            }
        }
    }
}
