//! Perl 5.32 to 5.42. Every value has a head in an arena, and most have a body in another.

mod arenas;
mod buffers;
mod interpreter;
pub mod layout;
mod references;
mod roots;
mod tracing;
mod values;

use arenas::Arenas;
use buffers::Starts;
pub use interpreter::Interpreter;
use layout::*;
use rustc_hash::FxHashMap;
pub(super) use tracing::TRACING;
use values::{Head, Values};
use zerocopy::IntoBytes;

use super::graph::{self, Index};
use super::groups::{Groups, KindId};
use super::reader::Reader;
use super::{Exports, Heap, Held, Kind, Recognised, Runtime};
use crate::heap::Block;
use crate::memory::{Memory, WORD};

const NAME: &str = "perl";
/// That of a few large bodies.
const MIN_ARENA: u64 = 512;
const MAX_RETRIES: usize = 3;
const MAX_REMEMBERED_STASHES: usize = 100_000;

struct Perl<'a> {
    memory: &'a dyn Memory,
    interpreter: Interpreter,
    arenas: Arenas,
    arena_bytes: u64,
    values: Values<'a>,
    groups: Groups,
    /// Known once the heads have been counted.
    counted: Option<Counted>,
    /// For each type, and then for references.
    plain_kinds: Vec<KindId>,
    /// By stash; `None` for one without a name.
    packages: FxHashMap<u64, Option<KindId>>,
}

#[derive(Default)]
struct Counted {
    buffers: Starts,
    /// Of the arenas.
    used_bytes: u64,
    unread_bytes: u64,
}

pub(super) fn open<'a>(
    memory: &'a dyn Memory,
    exports: &Exports,
) -> Recognised<Box<dyn Runtime + 'a>> {
    let find = |memory: &dyn Memory| {
        let interpreter = Interpreter::recognise(memory, exports)?;
        Ok(interpreter.map(|interpreter| (interpreter, Arenas::read(memory, &interpreter))))
    };
    // The list of arenas starts with the newest, which a growing heap has beyond its known end.
    let again = |found: Recognised<_>, _| found.or_else(|why| find(&*memory.reopen().ok_or(why)?));
    let Some((interpreter, arenas)) = (0..MAX_RETRIES).fold(find(memory), again)? else {
        return Ok(None);
    };
    let mut groups = Groups::default();
    let names = TYPES.iter().map(|&(name, _)| name).chain(["REF"]);
    Ok(Some(Box::new(Perl {
        memory,
        interpreter,
        arena_bytes: arenas.all.iter().map(|arena| arena.end - arena.start).sum(),
        arenas,
        values: Values { reader: Reader::new(memory), layout: interpreter.layout },
        plain_kinds: names.map(|name| groups.id(Kind::Type(name.into()))).collect(),
        groups,
        counted: None,
        packages: FxHashMap::default(),
    })))
}

impl Perl<'_> {
    /// Of a live value: its package, or else its type.
    fn kind(&mut self, head: &Head) -> KindId {
        let plain = if head.is_reference() { TYPES.len() } else { head.r#type().into() };
        let plain = self.plain_kinds[plain];
        if head.flags & IS_BLESSED == 0 {
            return plain;
        }
        if self.packages.len() >= MAX_REMEMBERED_STASHES {
            self.packages.clear();
        }
        let stash = self.values.reader.pointer(head.body + STASH);
        let package = self.packages.entry(stash).or_insert_with(|| {
            self.values.package(stash).map(|name| self.groups.id(Kind::Type(name)))
        });
        package.unwrap_or(plain)
    }

    /// What a live value takes in the arenas: its head, its body and a hash's entries.
    fn bytes_in_arenas(&mut self, head: &Head) -> u64 {
        let mut bytes = HEAD + TYPES[usize::from(head.r#type())].1;
        if head.is(PVHV) {
            let has_aux = head.flags & HASH_HAS_AUX != 0 && self.values.layout.has_aux_in_body;
            // A body that has just been freed may hold anything.
            let keys = self.values.reader.word(head.body + HASH_KEYS);
            bytes += if keys <= self.arena_bytes / ENTRY && !self.is_key_table(head) {
                keys * ENTRY
            } else {
                0
            };
            bytes += if has_aux { AUX_BYTES } else { 0 };
        }
        bytes
    }

    /// The hash of all shared keys has its entries in the keys' own blocks, just before the text.
    fn is_key_table(&mut self, hash: &Head) -> bool {
        let reader = &mut self.values.reader;
        let buckets = (0..64).map(|index| reader.pointer(hash.data + index * WORD));
        let first = buckets.take_while(|_| hash.flags & HASH_SHARES_KEYS == 0).find(|&at| at != 0);
        first.is_some_and(|entry| reader.word(entry + WORD) == entry + ENTRY)
    }

    fn count_heads(&mut self) -> Counted {
        let (mut heads, mut counted) = ([[0; 3]; ARENA_HEADS as usize], Counted::default());
        for arena in std::mem::take(&mut self.arenas.of_heads) {
            counted.unread_bytes += self.memory.read(arena, heads.as_mut_bytes()) as u64;
            let values = (arena..).step_by(HEAD as usize).zip(heads.map(Head::new)).skip(1);
            for (address, head) in values.filter(|(_, head)| head.is_live()) {
                let (kind, bytes) = (self.kind(&head), self.bytes_in_arenas(&head));
                let own = self.values.buffers(&head).filter(|&(at, _)| counted.buffers.insert(at));
                // A string's text says more than its head.
                let (sample, own) = own.fold((address, 0), |(_, sum), (at, size)| (at, sum + size));
                self.groups.add(kind, sample, bytes + own);
                counted.used_bytes = counted.used_bytes.saturating_add(bytes);
            }
        }
        counted
    }
}

impl Runtime for Perl<'_> {
    fn claim(&mut self, block: Block<'_>) -> bool {
        if self.counted.is_none() {
            self.counted = Some(self.count_heads());
        }
        self.counted.as_ref().is_some_and(|counted| counted.buffers.contains(block.address))
            || block.size >= MIN_ARENA && self.arenas.all.contains(block.address)
    }

    fn count(mut self: Box<Self>) -> Heap {
        let Counted { used_bytes, unread_bytes, .. } =
            self.counted.take().unwrap_or_else(|| self.count_heads());
        let rest = self.arena_bytes.saturating_sub(used_bytes).saturating_sub(unread_bytes);
        // Arenas that the broken chain did not reach have their bodies in that rest.
        let unknown = if self.arenas.is_incomplete { rest } else { 0 };
        Heap {
            name: NAME,
            cure: "Perl reuses its arenas and never returns them: restart the process, or have it hold fewer values at once.",
            owned: self.arenas.all.iter().collect(),
            groups: self.groups.into_sorted(),
            free_bytes: rest - unknown,
            unread_bytes: unread_bytes + unknown,
        }
    }

    fn holders(mut self: Box<Self>) -> Vec<Held> {
        let mut index = Index::default();
        index.is_incomplete = self.arenas.is_incomplete;
        for arena in &self.arenas.of_heads {
            index.add(arena + HEAD, HEAD, (1..ARENA_HEADS).map(|_| true));
        }
        let (roots, arenas) = (self.roots(), std::mem::take(&mut self.arenas.all));
        graph::search(NAME, self.memory, &mut *self, index, roots, &arenas)
    }
}
