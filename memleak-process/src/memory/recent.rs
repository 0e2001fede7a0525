//! Which pages of a live process were resident a moment ago. That saves one of the two system
//! calls of a small read, and following a scattered list is nothing but small reads.

use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::residency::{Bitmap, MAX_BITMAPS, SPAN, bitmap};
use super::{MAX_ADDRESS, Memory, PAGE};

/// A page that goes to swap within this time of our look is brought back by a read.
const MAX_AGE: Duration = Duration::from_millis(250);
/// A span's bitmap costs as much as a few small reads, so it is fetched only after so many.
const MIN_READS: u32 = 8;

#[derive(Default)]
pub struct RecentPages {
    since: Option<Instant>,
    /// The number of small reads in each span, and its bitmap once they are enough.
    spans: FxHashMap<u64, (u32, Bitmap)>,
}

impl RecentPages {
    /// False if that is not known, or if `range` is not within one page.
    pub fn is_resident(&mut self, memory: &dyn Memory, range: Range<u64>) -> bool {
        if range.is_empty()
            || range.end > MAX_ADDRESS
            || range.start / PAGE != (range.end - 1) / PAGE
        {
            return false;
        }
        if self.since.is_none_or(|since| since.elapsed() > MAX_AGE)
            || self.spans.len() > MAX_BITMAPS
        {
            self.since = Some(Instant::now());
            self.spans.clear();
        }
        let (start, page) = (range.start & !(SPAN - 1), range.start % SPAN / PAGE);
        let (reads, pages) = self.spans.entry(start).or_default();
        *reads = reads.saturating_add(1);
        if *reads == MIN_READS {
            *pages = bitmap(memory, start);
        }
        pages[page as usize / 64] >> (page % 64) & 1 != 0
    }
}
