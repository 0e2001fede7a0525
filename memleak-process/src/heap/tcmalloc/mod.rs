//! The heap of gperftools' tcmalloc. See `docs/internals/allocator-layouts.md`.

mod caches;
mod page_map;

use rustc_hash::FxHashSet;

use self::caches::Caches;
use self::page_map::{PageMap, Span};
use super::segregated::{Owned, Slab, WINDOW, is_anonymous, pointers_near, within};
use super::{Block, Visitor, Walker};
use crate::memory::{MAX_ADDRESS, Memory, PAGE, WORD, Window};

/// For a heap of 180 GB.
const MAX_RECORD_PAGES: usize = 1 << 18;

#[derive(Default)]
pub struct Tcmalloc {
    found: Option<(Caches, PageMap)>,
}

impl Walker for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn cure(&self) -> &'static str {
        "Start it with TCMALLOC_RELEASE_RATE=10 or TCMALLOC_AGGRESSIVE_DECOMMIT=true, or have it \
         call MallocExtension::ReleaseFreeMemory."
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        if !self.found.as_ref().is_some_and(|(caches, _)| caches.still_there(memory)) {
            self.found = caches::find_central_lists(memory).and_then(|central| {
                let pointers = pointers_near(memory, &[central]);
                let caches = Caches::find(memory, central, &pointers)?;
                let map = caches.spans(memory).find_map(|s| PageMap::find(memory, s, &pointers))?;
                Some((caches, map))
            });
        }
        self.found.is_some()
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        let Some((caches, map)) = &self.found else { return };
        let cached = caches.blocks(memory, visitor);
        let mut window = Window::new(memory, WINDOW);
        let (mut slab, mut owned) = (Slab::new(memory, WORD as f64), Owned::default());
        let mut record_pages = FxHashSet::default();
        let leaves = map.spans(memory, |record, span: Span, range| {
            let bytes = range.end - range.start;
            if !is_anonymous(memory, range.start, bytes) {
                return false;
            }
            let page = record & !(PAGE - 1);
            if record_pages.len() < MAX_RECORD_PAGES && record_pages.insert(page) {
                visitor.owned(page..page + PAGE);
            }
            owned.add(range.clone(), visitor);
            if span.is_free {
                visitor.free(range);
            } else if span.class == 0 {
                window.read_ahead_to(0);
                visitor.block(Block::read(&mut window, range.start, bytes));
            } else if let Some(&size) = caches.class_sizes.get(span.class)
                && let Ok(slots) = u16::try_from(bytes / size)
                && let Some(free) = slots.checked_sub(span.used)
            {
                slab.load(&mut window, range.start, size, slots, MAX_ADDRESS);
                slab.follow_counted(&mut window, &[span.free_list], free.into());
                slab.free_at(within(&cached, &range).iter().copied());
                slab.visit(&mut window, range.end, visitor);
            } else {
                visitor.unread(range);
            }
            true
        });
        owned.finish(visitor);
        leaves.into_iter().for_each(|leaf| visitor.owned(leaf));
    }
}
