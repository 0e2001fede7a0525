//! The heap of jemalloc 5.2 and later. See `docs/internals/allocator-layouts.md`.

mod base;
mod extent;
mod thread_cache;

use self::base::Base;
use self::extent::{Batch, Content, MAX_PAGE};
use super::segregated::{Owned, Slab, WINDOW, end_of_run, within};
use super::{Block, Visitor, Walker};
use crate::memory::{Memory, PAGE, Window};

#[derive(Default)]
pub struct Jemalloc {
    bases: Vec<Base>,
}

impl Walker for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn cure(&self) -> &'static str {
        "Start it with MALLOC_CONF=background_thread:true,dirty_decay_ms:1000, so that idle arenas \
         return their free pages too. Partly used slabs stay; in redis, `activedefrag yes` compacts \
         them."
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        self.bases = base::find(memory);
        !self.bases.is_empty()
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        let mut reader = Reader {
            window: Window::new(memory, WINDOW),
            // A slot has a bit in its slab's record, and need not have been touched.
            slab: Slab::new(memory, 0.125),
            cached: thread_cache::blocks(memory, &self.bases),
            sizes: 0,
            padded: false,
        };
        for base in &self.bases {
            visitor.owned(base.range.clone());
        }
        extent::batches(memory, &self.bases, |batch| reader.visit(batch, visitor));
    }
}

struct Reader<'a> {
    window: Window<'a>,
    slab: Slab,
    /// Sorted addresses in blocks that the extent records call used, but that are not the program's.
    cached: Vec<u64>,
    /// The bits of all extents' sizes. The lowest is the page size that jemalloc was built for.
    sizes: u64,
    /// Whether a large block's extent has one page more, to start the block at a random offset.
    padded: bool,
}

impl Reader<'_> {
    fn page_size(&self) -> u64 {
        1 << (self.sizes | MAX_PAGE).trailing_zeros()
    }

    fn visit(&mut self, batch: &Batch, visitor: &mut dyn Visitor) {
        self.sizes = batch.extents.iter().fold(self.sizes, |bits, extent| bits | extent.bytes);
        let page = self.page_size();
        self.padded |= batch.extents.iter().any(|extent| extent.address % page != 0);
        self.window.forget();

        let mut owned = Owned::default();
        let (mut done, mut ahead) = (PAGE, 0);
        for (index, extent) in batch.extents.iter().enumerate() {
            let range = extent.range(page);
            // Two records for one address were read before and after a change.
            if range.start < done {
                continue;
            }
            done = range.end;
            owned.add(range.clone(), visitor);
            let cached = within(&self.cached, &range);
            match extent.content {
                Content::Slab { slot_size, slots, bitmap } => {
                    if ahead < range.end {
                        let rest = batch.extents[index..].iter();
                        let slabs = rest.filter(|e| matches!(e.content, Content::Slab { .. }));
                        ahead = end_of_run(slabs.map(|extent| extent.range(page)));
                    }
                    self.slab.load(&mut self.window, range.start, slot_size.into(), slots, ahead);
                    self.slab.set_free(&batch.bitmaps[bitmap as usize..]);
                    self.slab.free_at(cached.iter().copied());
                    self.slab.visit(&mut self.window, range.end, visitor);
                }
                Content::Large { class_size } if cached.is_empty() => {
                    // From 5.3.1 on, the size is a number of pages and may be less than its class's.
                    let pad = if self.padded && extent.bytes > page { page } else { 0 };
                    let size = class_size.min(extent.bytes - pad).min(range.end - extent.address);
                    self.window.read_ahead_to(0);
                    visitor.block(Block::read(&mut self.window, extent.address, size));
                }
                Content::Large { .. } | Content::Free => visitor.free(range),
            }
        }
        owned.finish(visitor);
    }
}
