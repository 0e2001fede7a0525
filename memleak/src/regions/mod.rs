//! The mmap, brk and faults views: holdings kept from mapping calls and page faults, and checked
//! against what the kernel lists.

mod call;
mod chunk;
mod feed;
mod holdings;
mod listing;
mod mappings;
mod pagemap;
mod pages;
mod ranges;
mod segment;
mod space;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use memleak_common::accounting::{Page, PageKey};
use memleak_common::event::MappingCall;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::{StackId, View};
use memleak_process::clock::monotonic_now;
use memleak_report::analysis::{Level, SiteKey};
use memleak_report::model::Released;
use memleak_report::model::TraceDiagnostic;
use rustc_hash::FxHashMap;

pub use self::feed::RegionFeed;
use self::holdings::Taken;
use self::pagemap::Pagemap;
use self::space::Space;

/// Between reports, the ranges and the pages each get one part in this many of a core.
const TIME_SHARE: u32 = 300;
/// How much of the traced mappings a report looks for pages in: 32 GiB of 4 KiB pages.
const MAX_RESIDENT_CHUNKS: u32 = 1 << 14;
/// Records can come before a process is adopted, but also after it was forgotten.
const ADOPTION_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Regions {
    views: Vec<View>,
    spaces: FxHashMap<AddressSpaceId, Space>,
    /// By [`View`].
    taken: [Taken; View::COUNT],
    /// Monotonic nanoseconds. What earlier records tell of is adopted as older memory.
    began: u64,
    refreshed: Instant,
    ranges_due: Instant,
}

impl Regions {
    /// Views other than mmap, brk and faults are ignored.
    pub fn new(views: &[View]) -> Self {
        let regional = |view: &View| matches!(view, View::Mmap | View::Brk | View::Faults);
        Self {
            views: views.iter().copied().filter(regional).collect(),
            spaces: FxHashMap::default(),
            taken: Default::default(),
            began: monotonic_now(),
            refreshed: Instant::now(),
            ranges_due: Instant::now(),
        }
    }

    /// Starts the holdings of an address space, once its calls and faults are being recorded. `pid`
    /// may be that of any live thread.
    pub fn adopt(&mut self, space_id: AddressSpaceId, pid: u32) {
        if !self.views.is_empty() {
            self.space(space_id).adopt(pid);
        }
    }

    /// The process has ended, and its last figures stay.
    pub fn exited(&mut self, space_id: AddressSpaceId) {
        if let Some(space) = self.spaces.get_mut(&space_id) {
            space.exit();
        }
    }

    pub fn forget(&mut self, space_id: AddressSpaceId) {
        self.spaces.remove(&space_id);
    }

    pub fn apply(&mut self, call: &MappingCall) {
        if call.returned >= self.began
            && let Some((view, site, bytes)) = self.space(call.space_id).apply(call)
        {
            self.taken[view as usize].add(site, bytes, 1);
        }
    }

    /// Takes a record that was drained from `PAGES`.
    pub fn fault(&mut self, key: &PageKey, page: &Page) {
        if page.born >= self.began {
            self.space(key.space_id).fault(key.address, key.stack, page.faults, page.born);
        }
    }

    /// Brings the figures up to `cut`, a monotonic time before which all faults and calls have been
    /// handed in. Unless it is `thorough`, it does what fits in a small share of the time since the
    /// last refresh, so that the figures of a very large process lag.
    pub fn refresh(&mut self, cut: u64, thorough: bool) {
        self.spaces.retain(|_, space| space.adopted || space.created.elapsed() < ADOPTION_WAIT);
        let start = Instant::now();
        if thorough || self.ranges_due <= start {
            let listed = self.traces(View::Mmap);
            self.spaces.values_mut().for_each(|space| space.refresh_ranges(listed));
            self.ranges_due = start + start.elapsed() * TIME_SHARE;
        }
        let each = (start - self.refreshed) / TIME_SHARE / self.spaces.len().max(1) as u32;
        for space in self.spaces.values_mut() {
            let deadline = (!thorough).then(|| Instant::now() + each);
            space.refresh_pages(cut, deadline, &mut self.taken[View::Faults as usize]);
        }
        self.refreshed = start;
    }

    pub fn since_refresh(&self) -> Duration {
        self.refreshed.elapsed()
    }

    /// As of the last refresh.
    pub fn levels(&self, view: View) -> Vec<(SiteKey, Level)> {
        let holdings = self.spaces.values().map(|space| &space.holdings[view as usize]);
        self.taken[view as usize].levels(holdings)
    }

    /// How much of each site of the mmap view is resident or in swap; reservations are left out.
    /// Empty if a process has gone, or if there is too much to read.
    pub fn resident(&self) -> FxHashMap<SiteKey, u64> {
        let (mut sites, mut chunks) = (FxHashMap::default(), MAX_RESIDENT_CHUNKS);
        let mut mapping =
            self.spaces.values().filter(|space| space.mappings.usable().next().is_some());
        let read = mapping.try_for_each(|space| space.add_resident(&mut sites, &mut chunks));
        read.map(|()| sites).unwrap_or_default()
    }

    pub fn released(&self) -> Released {
        let replaced = |view| {
            let each = self.spaces.values().map(|space| space.holdings[view as usize].replaced);
            self.traces(view).then(|| each.sum())
        };
        Released {
            mmap_bytes: replaced(View::Mmap),
            brk_bytes: replaced(View::Brk),
            faults_bytes: replaced(View::Faults),
        }
    }

    /// The stacks that hold memory, some of them more than once.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.spaces.values().flat_map(Space::stacks)
    }

    /// Drops the totals of a stack that holds nothing and has been reclaimed.
    pub fn forget_stack(&mut self, stack: StackId) {
        self.taken.iter_mut().for_each(|taken| taken.forget(stack));
    }

    /// Mappings that were left out here, beside those that the kernel side dropped.
    pub fn dropped(&self, view: View) -> u64 {
        let dropped = self.spaces.values().map(|space| space.mappings.dropped);
        if view == View::Mmap { dropped.sum() } else { 0 }
    }

    /// Whether the view is exact, provided that the kernel side dropped nothing.
    pub fn exact(&self, view: View) -> bool {
        match view {
            View::Faults => Pagemap::shows_frames() && !self.unchecked(),
            _ => self.dropped(view) == 0,
        }
    }

    pub fn diagnostics(&self) -> Vec<TraceDiagnostic> {
        if !self.traces(View::Faults) {
            return Vec::new();
        }
        let mut pages = self.spaces.values().filter_map(|space| space.pages.as_ref());
        let diagnostics = [
            (true, TraceDiagnostic::FaultsShowWhoTouched),
            (self.unchecked(), TraceDiagnostic::PagesUnchecked),
            (!Pagemap::shows_frames(), TraceDiagnostic::PhysicalPagesHidden),
            (pages.any(|pages| pages.partly_adopted), TraceDiagnostic::OlderPagesNotSearched),
        ];
        diagnostics.into_iter().filter_map(|(applies, it)| applies.then_some(it)).collect()
    }

    fn traces(&self, view: View) -> bool {
        self.views.contains(&view)
    }

    fn unchecked(&self) -> bool {
        self.spaces.values().any(|space| space.adopted && space.unchecked)
    }

    fn space(&mut self, space_id: AddressSpaceId) -> &mut Space {
        let faults = self.traces(View::Faults);
        self.spaces.entry(space_id).or_insert_with(|| Space::new(faults))
    }
}
