//! CPython 3.9 to 3.15. Small objects lie in pymalloc's pools, and large ones come from `malloc`.

mod classes;
mod interpreter;
pub mod layout;
mod pools;
mod references;
mod roots;
mod tracing;
mod values;

use std::rc::Rc;

use classes::{Classes, Content};
pub use interpreter::{BuiltinTypes, Interpreter};
use pools::{MAX_BLOCK, Pools};
pub(super) use tracing::TRACING;
use values::Values;

use super::graph::{self, Index};
use super::groups::KindId;
use super::reader::Reader;
use super::{Exports, Heap, Held, Kind, Recognised, Runtime, malloc_blocks};
use crate::heap::Block;
use crate::memory::{Memory, WORD};

const NAME: &str = "python";

struct Python<'a> {
    memory: &'a dyn Memory,
    interpreter: Interpreter,
    pools: Rc<Pools>,
    classes: Classes<'a>,
}

pub(super) fn open<'a>(
    memory: &'a dyn Memory,
    exports: &Exports,
) -> Recognised<Box<dyn Runtime + 'a>> {
    let Some(interpreter) = Interpreter::recognise(memory, exports)? else { return Ok(None) };
    let Interpreter { layout, types, sys, .. } = interpreter;
    let pools = Pools::find(memory, layout.minor);
    let values = Values { reader: Reader::new(memory), layout, types };
    let classes = Classes::new(values, pools.ranges.clone());
    let mut python = Python { memory, interpreter, pools: pools.into(), classes };
    // A debug allocator puts a header of its own before each object.
    if let Some((start, size)) = python.pools.block_at(memory, sys)
        && !matches!(python.content(start, size),
            Content::Object { class, .. } if start + class.offset == sys)
    {
        return Err(interpreter::wrong_layout(&layout));
    }
    // Small blocks of `malloc`'s are tried only for known types, and these two shrink in place.
    let bytes = exports.address("PyBytes_Type");
    [types.str].into_iter().chain(bytes).for_each(|class| _ = python.classes.class(class));
    Ok(Some(Box::new(python)))
}

impl Python<'_> {
    fn content(&mut self, start: u64, size: u64) -> Content {
        let mut head = [0; 6];
        let head = &mut head[..(size / WORD).min(6) as usize];
        for (address, word) in (start..).step_by(WORD as usize).zip(head.iter_mut()) {
            *word = self.classes.values.reader.word(address);
        }
        self.classes.content(head, size, true)
    }

    fn buffer_kind(&mut self, size: u64) -> KindId {
        self.classes.groups.id(Kind::Buffer(size))
    }

    /// Whether the interpreter gets blocks of this size from `malloc`, as it does all of them with
    /// `PYTHONMALLOC=malloc`.
    fn is_from_malloc(&self, size: u64) -> bool {
        size > MAX_BLOCK || self.pools.ranges.is_empty()
    }

    fn malloc_content(&mut self, block: Block<'_>) -> Content {
        self.classes.content(block.head, block.size, self.is_from_malloc(block.size))
    }
}

impl Runtime for Python<'_> {
    fn claim(&mut self, block: Block<'_>) -> bool {
        let Content::Object { class, .. } = self.malloc_content(block) else { return false };
        self.classes.groups.add(class.kind, block.address, block.size);
        true
    }

    fn count(mut self: Box<Self>) -> Heap {
        let mut used = 0;
        let (resident, unread_bytes) = self.pools.clone().walk(self.memory, |pool| {
            let buffer = self.buffer_kind(pool.block_size);
            for (address, words) in pool.live_blocks() {
                let kind = match self.classes.content(words, pool.block_size, true) {
                    Content::Object { class, .. } => class.kind,
                    Content::Buffer => buffer,
                    Content::Dead => continue,
                };
                self.classes.groups.add(kind, address, pool.block_size);
                used += pool.block_size;
            }
        });
        Heap {
            name: NAME,
            cure: "Python returns an arena only when all its objects are gone: have the program hold fewer objects at once, or replace its workers now and then.",
            owned: self.pools.ranges.iter().collect(),
            groups: self.classes.groups.into_sorted(),
            free_bytes: resident.saturating_sub(used),
            unread_bytes,
        }
    }

    fn holders(mut self: Box<Self>) -> Vec<Held> {
        let (memory, pools) = (self.memory, self.pools.clone());
        let mut index = Index::default();
        let (_, missing) = pools.walk(memory, |pool| {
            index.add(pool.start, pool.block_size, pool.is_live.iter().copied());
        });
        // What an object in swap holds would look lost.
        index.is_incomplete |= missing > 0;
        malloc_blocks(memory, |block| {
            if self.is_from_malloc(block.size)
                || matches!(self.malloc_content(block), Content::Object { .. })
            {
                index.add(block.address, block.size, [true].into_iter());
            }
        });
        let roots = self.roots();
        graph::search(NAME, memory, &mut *self, index, roots, &pools.ranges)
    }
}
