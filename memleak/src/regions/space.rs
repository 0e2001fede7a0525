//! One address space in all three region views.

use std::time::Instant;

use memleak_common::event::MappingCall;
use memleak_common::stack::{StackId, View};
use memleak_process::clock::monotonic_now;
use memleak_process::procfs::usage::{field, read_lossy};
use memleak_report::analysis::SiteKey;
use memleak_report::model::Backing;
use rustc_hash::FxHashMap;
use rustix::param::page_size;

use super::call::Effect;
use super::holdings::{Holdings, Taken};
use super::listing;
use super::mappings::Mappings;
use super::pagemap::{CHUNK_PAGES, Entry, Pagemap};
use super::pages::{Pages, Step};
use super::segment::Segment;

#[derive(Debug)]
pub struct Space {
    /// Known from the adoption until the exit.
    pid: Option<u32>,
    pub adopted: bool,
    pub created: Instant,
    pub mappings: Mappings,
    segment: Segment,
    /// Only while faults are traced.
    pub pages: Option<Pages>,
    pagemap: Option<Pagemap>,
    /// The last check of the pages could not read the process.
    pub unchecked: bool,
    /// By [`View`], as of the last refresh.
    pub holdings: [Holdings; View::COUNT],
}

impl Space {
    pub fn new(faults: bool) -> Self {
        Self {
            pid: None,
            adopted: false,
            created: Instant::now(),
            mappings: Mappings::default(),
            segment: Segment::default(),
            pages: faults.then(Pages::default),
            pagemap: None,
            unchecked: false,
            holdings: Default::default(),
        }
    }

    /// Reads what the process has already. `thread` may be any of its threads.
    pub fn adopt(&mut self, thread: u32) {
        let status = read_lossy(format!("/proc/{thread}/status").as_ref());
        self.pid = status.and_then(|status| field(&status, "Tgid:")?.try_into().ok());
        if std::mem::replace(&mut self.adopted, true) {
            return;
        }
        let time = monotonic_now();
        let Some((pid, listed)) = self.pid.and_then(|pid| Some((pid, listing::read(pid)?))) else {
            return;
        };
        self.mappings.adopt(&listed, time);
        let heap_end = listed.iter().rfind(|listed| listed.heap).map(|heap| heap.span.end);
        if let Some(end) = heap_end.or_else(|| listing::first_break(pid)) {
            self.segment.adopt(end.next_multiple_of(page_size() as u64), monotonic_now());
        }
        if let Some(pages) = &mut self.pages {
            self.pagemap = Pagemap::open(pid);
            pages.adopt(&listed, |chunk| self.pagemap.as_ref()?.chunk(chunk), monotonic_now);
        }
    }

    pub fn exit(&mut self) {
        (self.pid, self.pagemap, self.adopted) = (None, None, true);
    }

    /// Gives the view, the site and the size of what the call took, if anything.
    pub fn apply(&mut self, call: &MappingCall) -> Option<(View, SiteKey, u64)> {
        let mut queue = |time, step| {
            if let Some(pages) = &mut self.pages {
                pages.queue(time, step);
            }
        };
        let (view, backing, span) = match Effect::of(call) {
            Effect::Map(mapped) => {
                if mapped.overlays {
                    queue(call.entered, Step::Unmap(mapped.span.clone()));
                }
                (View::Mmap, Some(self.mappings.map(call, &mapped)), mapped.span)
            }
            Effect::Unmap(span) => {
                queue(call.entered, Step::Unmap(span.clone()));
                self.mappings.unmap(call, span);
                return None;
            }
            Effect::Remap { from, to, keeps_source } => {
                let kept = from.end.min(from.start + (to.end - to.start));
                queue(call.entered, Step::Unmap(kept..from.end));
                if from.start != to.start {
                    let name = call.returned;
                    queue(call.entered, Step::Lift { call: name, from: from.start..kept });
                    queue(call.returned, Step::Land { call: name, to: to.start });
                }
                (View::Mmap, Some(self.mappings.remap(call, from, to.clone(), keeps_source)), to)
            }
            Effect::Break { end, moved } => {
                let change = self.segment.follow(call, end, moved);
                if change.end < change.start {
                    queue(call.entered, Step::Unmap(change.end..change.start));
                }
                (View::Brk, None, change)
            }
        };
        (!span.is_empty())
            .then(|| (view, SiteKey { stack: call.stack, backing }, span.end - span.start))
    }

    pub fn fault(&mut self, address: u64, stack: StackId, faults: u64, time: u64) {
        let file = self.mappings.backing_at(address) == Some(Backing::File);
        let backing = if file { Backing::File } else { Backing::Anonymous };
        if let Some(pages) = &mut self.pages {
            pages.queue(time, Step::Touch { address, stack, faults, backing });
        }
    }

    /// Counted afresh, since the last refresh may have been a while ago.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        let pages = self.pages.as_ref().map(Pages::holdings).unwrap_or_default();
        let holdings = [self.mappings.holdings(), self.segment.holdings(), pages];
        let held = holdings.into_iter().flat_map(|holdings| holdings.held.into_keys());
        held.map(|(stack, _)| stack).chain(self.pages.iter().flat_map(Pages::queued_stacks))
    }

    /// `listed` also reads the kernel's list, which only the mmap view needs.
    pub fn refresh_ranges(&mut self, listed: bool) {
        if let Some(listed) = self.pid.filter(|_| listed).and_then(listing::read) {
            self.mappings.compare(&listed);
        }
        self.holdings[View::Mmap as usize] = self.mappings.holdings();
        self.holdings[View::Brk as usize] = self.segment.holdings();
    }

    /// Adds the bytes of each traced mapping that are resident or in swap to its site. `chunks` is
    /// how many more may be read.
    pub fn add_resident(
        &self,
        sites: &mut FxHashMap<SiteKey, u64>,
        chunks: &mut u32,
    ) -> Option<()> {
        let pagemap = Pagemap::open(self.pid?)?;
        let (size, length) = (page_size() as u64, CHUNK_PAGES as u64);
        let (mut number, mut entries) = (u64::MAX, [Entry::default(); CHUNK_PAGES]);
        for (span, site) in self.mappings.usable() {
            let bytes = sites.entry(site).or_default();
            for page in span.start / size..span.end / size {
                if page / length != number {
                    (number, *chunks) = (page / length, chunks.checked_sub(1)?);
                    entries = pagemap.chunk(number)?;
                }
                *bytes += size * u64::from(entries[(page % length) as usize].content.is_some());
            }
        }
        Some(())
    }

    pub fn refresh_pages(&mut self, cut: u64, deadline: Option<Instant>, taken: &mut Taken) {
        let Some(pages) = &mut self.pages else { return };
        pages.replay(cut, taken);
        self.unchecked = !pages.check(|chunk| self.pagemap.as_ref()?.chunk(chunk), deadline, taken);
        self.holdings[View::Faults as usize] = pages.holdings();
    }
}
