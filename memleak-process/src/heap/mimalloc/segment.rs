//! mimalloc 2 keeps its pages in aligned segments. A segment's header ends with a record for each
//! slice; the record of a page's first slice is the page's.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::SLICE;
use super::page::{Page, PageReader};
use crate::heap::Visitor;
use crate::heap::segregated::{FreeLists, aligned, is_anonymous};
use crate::memory::{Memory, WORD, Window};

const ALIGNMENT: u64 = 32 << 20;
const MAX_SEGMENTS: usize = 1 << 16;
const MAX_RECORDS: u64 = 1024;
const MAX_RECORD_WORDS: usize = 12;
/// How many segments the layouts are tried on.
const SAMPLE: usize = 16;
const MAX_HEAPS: usize = 1 << 15;
const MAX_DELAYED_BLOCKS: usize = 1 << 17;

pub struct Segment {
    range: Range<u64>,
    header_slices: u64,
    /// The address of the first slice's record.
    records: u64,
    record_count: u64,
}

#[derive(Clone, Copy)]
enum Layout {
    /// Since 2.1.4, a page's record says where its slots start.
    Stated,
    /// Before, slots of up to 1 KiB start this far into the page,
    Fixed(u64),
    /// or a number of slots in, by their size.
    BySize,
}

const LAYOUTS: [Layout; 5] =
    [Layout::Fixed(0), Layout::Fixed(128), Layout::Fixed(384), Layout::BySize, Layout::Stated];

enum Slices {
    Page { page: Page, heap: u64 },
    Free,
    Damaged,
}

impl Layout {
    fn record_words(self) -> usize {
        if matches!(self, Self::Stated) { 12 } else { 10 }
    }

    /// Where a heap has its list of delayed blocks: those that other threads have freed in full pages.
    fn delayed_list(self, heap: u64) -> u64 {
        heap + WORD * if matches!(self, Self::Stated) { 1 } else { 355 }
    }

    fn parse(self, record: &[u64], slices: &Range<u64>) -> Slices {
        /// Stands for the whole page, whose size needs more than 32 bits.
        const HUGE: u64 = 2 << 30;
        let (start, slot_size, used, own_lists, shared_list, heap);
        if let Self::Stated = self {
            (own_lists, used, slot_size) = ([record[2], record[3]], record[4] as u16, record[5]);
            (start, shared_list, heap) = (record[6], record[7], record[8]);
        } else {
            (own_lists, used) = ([record[2], record[4]], record[3] as u16);
            (shared_list, heap) = (record[5], record[6]);
            slot_size =
                if record[3] >> 32 == HUGE { slices.end - slices.start } else { record[3] >> 32 };
            let offset = match (self, slot_size) {
                (Self::Fixed(offset), ..=1024) => offset,
                (Self::BySize, ..=64) => 3 * slot_size,
                (Self::BySize, ..=512) => slot_size,
                _ => 0,
            };
            start = slices.start + offset;
        }
        let (capacity, reserved) = ((record[1] >> 16) as u16, (record[1] >> 32) as u16);
        let page = Page { start, slot_size, reserved, capacity, used, own_lists, shared_list };
        match page.end() {
            _ if slot_size == 0 => Slices::Free,
            Some(end) if slices.start <= start && end <= slices.end => Slices::Page { page, heap },
            _ => Slices::Damaged,
        }
    }
}

/// All segments, sorted and apart.
pub fn find(memory: &dyn Memory) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    aligned(memory, ALIGNMENT, |address| {
        // The header of a freed segment stays, while new segments may be made inside its range.
        if let Some(segment) =
            Segment::read(memory, address).filter(|_| segments.len() < MAX_SEGMENTS)
        {
            let holds_block = |last: &Segment| {
                let mut used = false;
                let mut window = Window::new(memory, 4096);
                for layout in LAYOUTS {
                    last.slices(&mut window, layout, |_, slices| {
                        used |= matches!(slices, Slices::Page { page, .. } if page.used > 0);
                    });
                }
                used
            };
            if let Some(last) = segments.last_mut().filter(|last| last.range.end > address) {
                if holds_block(last) {
                    return last.range.end - address;
                }
                last.range.end = address;
            }
            segments.push(segment);
        }
        0
    });
    segments
}

impl Segment {
    /// The members before the records differ by version, but for the last five: the numbers of
    /// slices and of the header's slices, the kind, and in either order the number of records and the
    /// owner. The first record is the header's own.
    fn read(memory: &dyn Memory, start: u64) -> Option<Self> {
        let header = memory.words::<64>(start);
        header.windows(6).zip(5..).find_map(|(words, index)| {
            let &[slices, header_slices, kind, a, b, first] = words else { return None };
            let record_count = if (1..=MAX_RECORDS).contains(&a) { a } else { b };
            let plausible = first == header_slices
                && (1..=4).contains(&header_slices)
                && kind as u32 <= 1
                && (header_slices + 1..1 << 32).contains(&slices)
                && [512, MAX_RECORDS].into_iter().any(|max| record_count == slices.min(max))
                && (kind as u32 == 1 || slices == record_count && slices >= 512)
                && is_anonymous(memory, start, slices * SLICE);
            let range = start..start + plausible.then(|| slices * SLICE)?;
            Some(Self { range, header_slices, records: start + index * WORD, record_count })
        })
    }

    /// Visits all that follows the header.
    fn slices(
        &self,
        window: &mut Window,
        layout: Layout,
        mut visit: impl FnMut(Range<u64>, Slices),
    ) {
        let record_bytes = layout.record_words() as u64 * WORD;
        window.read_ahead_to(self.records + self.record_count * MAX_RECORD_WORDS as u64 * WORD);
        let address = |index: u64| self.range.end.min(self.range.start + index * SLICE);
        let (mut index, mut damaged_from) = (self.header_slices, None);
        while index < self.record_count && address(index) < self.range.end {
            let record = window.words(self.records + index * record_bytes, layout.record_words());
            // Its high half is the way back to the first slice of a run.
            let count = record[0];
            if count == 0 || count > u32::MAX.into() {
                damaged_from.get_or_insert(index);
                index += 1;
                continue;
            }
            if let Some(from) = damaged_from.take() {
                visit(address(from)..address(index), Slices::Damaged);
            }
            let range = address(index)..address(index + count);
            visit(range.clone(), layout.parse(record, &range));
            index += count;
        }
        if let Some(from) = damaged_from {
            visit(address(from)..self.range.end, Slices::Damaged);
        }
    }
}

/// The layout under which most pages are full of slots, and most lists start at one.
fn best_layout(window: &mut Window, segments: &[Segment]) -> Layout {
    let mut scores = LAYOUTS.map(|layout| (0i64, layout));
    for segment in segments.iter().take(SAMPLE) {
        for (score, layout) in &mut scores {
            segment.slices(window, *layout, |range, slices| {
                *score += match slices {
                    Slices::Page { page, .. } => {
                        let fills =
                            (range.end - page.start) / page.slot_size == u64::from(page.reserved);
                        i64::from(fills) + page.lists_that_fit() as i64
                    }
                    Slices::Free => 0,
                    Slices::Damaged => -1,
                };
            });
        }
    }
    scores.into_iter().max_by_key(|&(score, _)| score).map_or(Layout::Stated, |(_, layout)| layout)
}

pub fn walk(memory: &dyn Memory, segments: &[Segment], visitor: &mut dyn Visitor) {
    let mut records = Window::new(memory, MAX_RECORDS as usize * MAX_RECORD_WORDS * WORD as usize);
    let layout = best_layout(&mut records, segments);
    // Few records at a time, so that they are fresh when their pages are read.
    let mut records = Window::new(memory, 4096);
    let (mut reader, mut lists) = (PageReader::new(memory), FreeLists::new(memory));
    let (mut heaps, mut delayed) = (FxHashSet::default(), BTreeSet::new());
    for segment in segments {
        visitor.owned(segment.range.clone());
        segment.slices(&mut records, layout, |range, slices| match slices {
            Slices::Page { page, heap } => {
                if heaps.len() < MAX_HEAPS && memory.region_at(heap).is_some() && heaps.insert(heap)
                {
                    let list = memory.word(layout.delayed_list(heap));
                    lists.follow(list, MAX_DELAYED_BLOCKS - delayed.len(), |b| delayed.insert(b));
                }
                reader.visit(&page, range.end, delayed.range(range.clone()).copied(), visitor);
            }
            Slices::Free => visitor.free(range),
            Slices::Damaged => visitor.unread(range),
        });
    }
}
