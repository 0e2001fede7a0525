//! Extents: runs of pages that are a slab, one large block, or free. Each has a record in a base
//! block, among records of other kinds, and is told from those by being consistent with itself.

use std::ops::Range;

use super::base::{self, Base, Layout, NO_ARENA};
use crate::heap::segregated::is_anonymous;
use crate::memory::{Memory, PAGE, WORD, Window};

const RECORD_ALIGNMENT: usize = 64;
/// The words of a record before a slab's bitmap.
const HEADER_WORDS: usize = 8;
pub const MAX_PAGE: u64 = 64 << 10;
const MAX_SLOTS: u64 = MAX_PAGE / 8;
const MAX_BATCH_EXTENTS: usize = 1 << 16;
const MAX_BATCH_BITMAP_WORDS: usize = 1 << 18;

pub struct Extent {
    /// For a large block, the block's, which may be anywhere in the first page.
    pub address: u64,
    pub bytes: u64,
    pub content: Content,
}

#[derive(Clone, Copy)]
pub enum Content {
    /// `bitmap` is an index into [`Batch::bitmaps`].
    Slab {
        slot_size: u32,
        slots: u16,
        bitmap: u32,
    },
    Large {
        class_size: u64,
    },
    /// Dirty, muzzy or retained.
    Free,
}

/// As many extents as are kept at one time, sorted so that their slabs can be read in long runs.
#[derive(Default)]
pub struct Batch {
    pub extents: Vec<Extent>,
    pub bitmaps: Vec<u64>,
}

impl Extent {
    pub fn range(&self, page_size: u64) -> Range<u64> {
        let start = self.address & !(page_size - 1);
        start..start + self.bytes
    }
}

pub fn batches(memory: &dyn Memory, bases: &[Base], mut visit: impl FnMut(&Batch)) {
    let mut batch = Batch::default();
    let mut flush = |batch: &mut Batch| {
        // A record of free pages may be out of date, and must not hide the blocks that are there now.
        batch.extents.sort_unstable_by_key(|e| (e.address, matches!(e.content, Content::Free)));
        for index in 1..batch.extents.len() {
            let next = batch.extents[index].address & !(PAGE - 1);
            let extent = &mut batch.extents[index - 1];
            if matches!(extent.content, Content::Free) && next > extent.address {
                extent.bytes = extent.bytes.min(next - extent.address);
            }
        }
        visit(batch);
        batch.extents.clear();
        batch.bitmaps.clear();
    };
    // False records could name the same pages over and over.
    let mapped = memory.regions().iter().filter(|region| region.is_anonymous());
    let mut bytes_left = 4 * mapped.map(|region| region.size()).sum::<u64>();
    let mut window = Window::new(memory, Window::STREAMING);
    for base in bases {
        memory.resident(base.range.start..base.used_end, |run| {
            window.read_ahead_to(run.end);
            for record in run.step_by(RECORD_ALIGNMENT) {
                let Some(mut extent) = parse(window.words(record, 3), base.layout) else {
                    continue;
                };
                // What is in the extent whatever the page size.
                let sure = extent.address..extent.range(MAX_PAGE).end.max(extent.address + WORD);
                if !is_anonymous(memory, sure.start, sure.end - sure.start)
                    || base::overlaps(bases, &sure)
                    || extent.bytes > bytes_left
                {
                    continue;
                }
                bytes_left -= extent.bytes;
                if let Content::Slab { slots, bitmap, .. } = &mut extent.content {
                    *bitmap = batch.bitmaps.len() as u32;
                    let words = usize::from(*slots).div_ceil(64);
                    batch.bitmaps.extend(window.words(record + HEADER_WORDS as u64 * WORD, words));
                }
                batch.extents.push(extent);
                if batch.extents.len() >= MAX_BATCH_EXTENTS
                    || batch.bitmaps.len() >= MAX_BATCH_BITMAP_WORDS
                {
                    flush(&mut batch);
                }
            }
        });
    }
    flush(&mut batch);
}

/// A record that jemalloc has given up is neither active with a class nor in a free state.
fn parse(words: &[u64], layout: Layout) -> Option<Extent> {
    const SLAB: u64 = 1 << 12;
    const COMMITTED: u64 = 1 << 13;
    const MAX_ADDRESS: u64 = 1 << 52;
    let &[bits, address, size] = words else { return None };
    // The low bits number the base block.
    let bytes = size & !(PAGE - 1);
    if bits & NO_ARENA == NO_ARENA || bytes == 0 || (address | bytes) >= MAX_ADDRESS {
        return None;
    }
    let (class, on_page) = (layout.class(bits), address.is_multiple_of(PAGE));
    let content = match (layout.state(bits), layout.class_size(class)) {
        (1..=3, _) if on_page && class == layout.no_class() => Content::Free,
        (0, Some(_)) if bits & COMMITTED == 0 => return None,
        (0, Some(size)) if bits & SLAB != 0 => {
            let slots = bytes / size;
            (on_page && (1..=MAX_SLOTS).contains(&slots)).then_some(())?;
            Content::Slab { slot_size: size.try_into().ok()?, slots: slots as u16, bitmap: 0 }
        }
        (0, Some(class_size)) if address.is_multiple_of(64) && class_size / 2 < bytes => {
            Content::Large { class_size }
        }
        _ => return None,
    };
    Some(Extent { address, bytes, content })
}
