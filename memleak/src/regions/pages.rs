//! The faults view of one address space: which stack touched each page that is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use memleak_common::stack::StackId;
use memleak_report::analysis::SiteKey;
use memleak_report::model::Backing;
use rustc_hash::FxHashMap;
use rustix::param::page_size;

use super::chunk::{Chunk, Gone, Slot};
use super::holdings::{Bucket, Held, Holdings, Taken};
use super::listing::Listed;
use super::pagemap::{CHUNK_PAGES, Entries};
use super::ranges::Span;

const CHUNK: u64 = CHUNK_PAGES as u64;
/// How much address space is searched for older pages: 64 GiB of 4 KiB pages.
const MAX_ADOPTED_CHUNKS: u64 = 1 << 15;
/// How many chunks of only older pages a thorough check reads: 8 GiB of 4 KiB pages.
const MAX_OLDER_CHUNKS: usize = 1 << 12;

/// Reads the chunk with this number, unless the process has gone.
pub trait Residency: Fn(u64) -> Option<Entries> {}
impl<F: Fn(u64) -> Option<Entries>> Residency for F {}

/// Faults and mapping calls arrive by different ways, and are put back in order of time.
#[derive(Clone, Debug)]
pub enum Step {
    Touch {
        address: u64,
        stack: StackId,
        faults: u64,
        backing: Backing,
    },
    Unmap(Span),
    /// The two halves of a move, which is named by its time. Between them other threads may reuse
    /// the source and vacate the destination.
    Lift {
        call: u64,
        from: Span,
    },
    Land {
        call: u64,
        to: u64,
    },
}

#[derive(Debug, Default)]
pub struct Pages {
    chunks: BTreeMap<u64, Chunk>,
    /// Chunks that have changed since their last check, or that have a page in doubt.
    changed: BTreeSet<u64>,
    /// Where the round of the other chunks goes on.
    next: u64,
    steps: Vec<(u64, Step)>,
    /// Pages in the middle of a move, by their offset.
    lifted: FxHashMap<u64, Vec<(u64, Slot, StackId)>>,
    gone: Gone,
    /// When the older pages had been read.
    adopted: u64,
    /// Some mappings were too large to be searched for older pages.
    pub partly_adopted: bool,
}

impl Pages {
    /// Notes which pages are there already. `now` tells the time once that is done.
    pub fn adopt(&mut self, listed: &[Listed], read: impl Residency, now: impl Fn() -> u64) {
        let mut spans: Vec<_> =
            listed.iter().filter(|l| l.accessible).map(|l| pages(&l.span)).collect();
        spans.sort_unstable_by_key(|pages| pages.end - pages.start);
        let mut numbers = BTreeSet::new();
        for pages in spans {
            let chunks = pages.start / CHUNK..pages.end.div_ceil(CHUNK);
            if numbers.len() as u64 + (chunks.end - chunks.start) > MAX_ADOPTED_CHUNKS {
                self.partly_adopted = true;
                break;
            }
            numbers.extend(chunks);
        }
        for (number, entries) in
            numbers.into_iter().map_while(|number| Some((number, read(number)?)))
        {
            if entries.iter().any(|entry| entry.content.is_some()) {
                self.chunks.entry(number).or_default().adopt(&entries);
            }
        }
        self.adopted = now();
    }

    pub fn queue(&mut self, time: u64, step: Step) {
        self.steps.push((time, step));
    }

    /// Carries out the steps before `cut`, by when all faults and calls have been queued.
    pub fn replay(&mut self, cut: u64, taken: &mut Taken) {
        let mut steps = std::mem::take(&mut self.steps);
        steps.sort_unstable_by_key(|&(time, _)| time);
        self.steps = steps.split_off(steps.partition_point(|&(time, _)| time < cut));
        for (time, step) in steps {
            match step {
                Step::Touch { address, stack, faults, backing } => {
                    let early = time < self.adopted;
                    let (chunk, index) = self.change(address / page_size() as u64);
                    chunk.touch(index, stack, backing, early);
                    let site = SiteKey { stack, backing: Some(backing) };
                    taken.add(site, faults * page_size() as u64, faults);
                }
                Step::Unmap(span) => self.change_each(&span, |_, chunk, pages| chunk.unmap(pages)),
                Step::Lift { call, from } => {
                    let mut lifted = Vec::new();
                    let start = pages(&from).start;
                    self.change_each(&from, |first, chunk, pages| {
                        lifted.extend(pages.filter_map(|index| {
                            let (slot, stack) = chunk.lift(index)?;
                            Some((first + index as u64 - start, slot, stack))
                        }));
                    });
                    self.lifted.insert(call, lifted);
                }
                Step::Land { call, to } => {
                    for (offset, slot, stack) in self.lifted.remove(&call).unwrap_or_default() {
                        let (chunk, index) = self.change(to / page_size() as u64 + offset);
                        let displaced = chunk.land(index, slot, stack);
                        self.gone.add(displaced);
                    }
                }
            }
        }
    }

    fn change(&mut self, page: u64) -> (&mut Chunk, usize) {
        self.changed.insert(page / CHUNK);
        (self.chunks.entry(page / CHUNK).or_default(), (page % CHUNK) as usize)
    }

    /// Calls `change` with each known chunk in `span`, its first page, and its part of `span`.
    fn change_each(&mut self, span: &Span, mut change: impl FnMut(u64, &mut Chunk, Range<usize>)) {
        let Range { start, end } = pages(span);
        for (&number, chunk) in self.chunks.range_mut(start / CHUNK..end.div_ceil(CHUNK)) {
            let first = number * CHUNK;
            change(
                first,
                chunk,
                start.saturating_sub(first) as usize..(end - first).min(CHUNK) as usize,
            );
            self.changed.insert(number);
        }
    }

    /// Looks for the pages in the chunks that have changed, then goes on with a round of the
    /// others, since `madvise` and reclaim give no sign. Without a `deadline` it covers every
    /// touched page. Returns whether the process could be read.
    pub fn check(
        &mut self,
        read: impl Residency,
        deadline: Option<Instant>,
        taken: &mut Taken,
    ) -> bool {
        let changed = std::mem::take(&mut self.changed);
        let round = self.chunks.range(self.next..).chain(self.chunks.range(..self.next));
        let mut older = 0;
        let round: Vec<u64> = round
            .filter(|(number, chunk)| {
                older += usize::from(chunk.shares.is_empty());
                !changed.contains(number) && (older <= MAX_OLDER_CHUNKS || !chunk.shares.is_empty())
            })
            .map(|(&number, _)| number)
            .collect();
        let in_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        let mut readable = read(0).is_some();
        for number in changed {
            let entries = (readable && in_time()).then(|| read(number));
            readable &= entries != Some(None);
            self.settle(number, entries.flatten(), taken);
        }
        // One chunk even when late, so that the round never stands still.
        for (index, number) in round.into_iter().enumerate() {
            if !readable || index > 0 && !in_time() {
                break;
            }
            let entries = read(number);
            readable = entries.is_some();
            self.settle(number, entries, taken);
            if index < MAX_OLDER_CHUNKS {
                self.next = number + 1;
            }
        }
        readable
    }

    /// Without `entries`, fresh pages are taken on trust until a later check.
    fn settle(&mut self, number: u64, entries: Option<Entries>, taken: &mut Taken) {
        let Some(chunk) = self.chunks.get_mut(&number) else { return };
        if let Some(entries) = &entries {
            self.gone.add(chunk.check(entries, |stack, backing| {
                taken.add(SiteKey { stack, backing: Some(backing) }, page_size() as u64, 1);
            }));
        }
        chunk.recount();
        if chunk.is_empty() {
            self.chunks.remove(&number);
        } else if entries.is_none() || chunk.has_missing() {
            self.changed.insert(number);
        }
    }

    pub fn holdings(&self) -> Holdings {
        let page = page_size() as u64;
        let bucket = |backing| Bucket { backing: Some(backing), ..Bucket::default() };
        let mut holdings = Holdings::default();
        let mut gone = self.gone;
        for chunk in self.chunks.values() {
            gone.add(chunk.gone);
            for share in &chunk.shares {
                let (bytes, inherited) = (share.pages * page, share.inherited * page);
                holdings.hold(
                    share.stack,
                    bucket(share.backing),
                    Held { bytes, count: share.pages, inherited },
                );
            }
        }
        holdings.released.insert(bucket(Backing::Anonymous), gone.private * page);
        holdings.replaced = gone.anonymous * page;
        holdings
    }

    /// The stacks of the faults that are still queued.
    pub fn queued_stacks(&self) -> impl Iterator<Item = StackId> {
        self.steps.iter().filter_map(|(_, step)| match *step {
            Step::Touch { stack, .. } => Some(stack),
            _ => None,
        })
    }
}

fn pages(span: &Span) -> Range<u64> {
    span.start / page_size() as u64..span.end / page_size() as u64
}
