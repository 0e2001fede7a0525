//! One aligned run of pages: who touched each, and whether it is still there.

use std::ops::Range;

use memleak_common::stack::StackId;
use memleak_report::model::Backing;

use super::pagemap::{CHUNK_PAGES, Content, Entries};

/// On a read fault the kernel also maps the cached pages of the file in a window this long.
const FAULT_AROUND_PAGES: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Presence {
    #[default]
    Seen,
    /// Touched, and not yet looked for.
    Fresh,
    /// Not found once. It is kept until the next look, since the fault may have been under way, or
    /// the call that moved it not yet reported.
    Missing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// What was here at the attach.
    older: Option<Content>,
    /// Set if a traced fault brought the page in.
    touched: Option<Backing>,
    presence: Presence,
}

impl Slot {
    fn is_empty(&self) -> bool {
        self.older.is_none() && self.touched.is_none()
    }
}

/// Pages that were there at the attach and are no longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gone {
    /// The process's own, so that memory was freed.
    pub private: u64,
    /// All anonymous ones, those that traced pages have taken the place of included.
    pub anonymous: u64,
}

impl Gone {
    pub fn add(&mut self, other: Self) {
        self.private += other.private;
        self.anonymous += other.anonymous;
    }

    fn count(&mut self, slot: Slot) {
        self.private += u64::from(slot.older == Some(Content::Private));
        self.anonymous += u64::from(matches!(slot.older, Some(Content::Private | Content::Forked)));
    }
}

/// One stack's pages in a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub stack: StackId,
    pub backing: Backing,
    pub pages: u64,
    /// Those that took the place of a page of the same kind, and so added nothing.
    pub inherited: u64,
}

#[derive(Debug)]
pub struct Chunk {
    slots: Box<[Slot; CHUNK_PAGES]>,
    /// By page; empty until one is touched.
    stacks: Vec<StackId>,
    /// What the slots added up to at the last [`Chunk::recount`].
    pub shares: Vec<Share>,
    pub gone: Gone,
}

impl Default for Chunk {
    fn default() -> Self {
        let slots = Box::new([Slot::default(); CHUNK_PAGES]);
        Self { slots, stacks: Vec::new(), shares: Vec::new(), gone: Gone::default() }
    }
}

impl Chunk {
    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Slot::is_empty)
    }

    pub fn has_missing(&self) -> bool {
        self.slots.iter().any(|slot| slot.presence == Presence::Missing)
    }

    /// Takes the pages that no fault accounts for as older memory.
    pub fn adopt(&mut self, entries: &Entries) {
        for (slot, entry) in self.slots.iter_mut().zip(entries) {
            slot.older = entry.content.filter(|_| slot.touched.is_none());
        }
    }

    /// `backing` holds until the page is looked for. An `early` fault came before [`Chunk::adopt`],
    /// which took its page for an older one.
    pub fn touch(&mut self, page: usize, stack: StackId, backing: Backing, early: bool) {
        let older = self.slots[page].older.filter(|_| !early);
        self.put(page, Slot { older, touched: Some(backing), presence: Presence::Fresh }, stack);
    }

    pub fn unmap(&mut self, pages: Range<usize>) {
        for slot in self.slots[pages].iter_mut().filter(|slot| !slot.is_empty()) {
            slot.presence = Presence::Missing;
        }
    }

    /// Takes a page out, to be put elsewhere.
    pub fn lift(&mut self, page: usize) -> Option<(Slot, StackId)> {
        let mut slot = std::mem::take(&mut self.slots[page]);
        if slot.presence == Presence::Missing {
            slot.presence = Presence::Seen;
        }
        (!slot.is_empty()).then(|| (slot, self.stacks.get(page).copied().unwrap_or(StackId(0))))
    }

    /// Gives what the page displaced.
    pub fn land(&mut self, page: usize, slot: Slot, stack: StackId) -> Gone {
        let mut gone = Gone::default();
        gone.count(self.slots[page]);
        self.put(page, slot, stack);
        gone
    }

    fn put(&mut self, page: usize, slot: Slot, stack: StackId) {
        self.slots[page] = slot;
        if slot.touched.is_some() {
            self.stacks.resize(CHUNK_PAGES, stack);
            self.stacks[page] = stack;
        }
    }

    /// Sets the slots against what the kernel has, and gives the older pages that it let go of for
    /// good. `brought` hears of each page that came in without a fault of its own.
    pub fn check(&mut self, entries: &Entries, brought: impl FnMut(StackId, Backing)) -> Gone {
        if !self.stacks.is_empty() {
            self.spread(entries, brought);
        }
        let mut gone = Gone::default();
        for (slot, entry) in self.slots.iter_mut().zip(entries).filter(|(slot, _)| !slot.is_empty())
        {
            // Without frame numbers the zero page looks like one that is shared with a fork.
            let zero = entry.content == Some(Content::Forked)
                && entry.frame.is_none()
                && slot.presence != Presence::Seen;
            match entry.content.filter(|_| !zero) {
                Some(content) => {
                    slot.touched = slot.touched.map(|_| backing(content));
                    slot.presence = Presence::Seen;
                }
                None if slot.presence == Presence::Missing => gone.count(std::mem::take(slot)),
                None => slot.presence = Presence::Missing,
            }
        }
        gone
    }

    /// One fault can bring in many pages: a huge page of any size, or a file's pages around it. All
    /// of these are aligned blocks, so pages without a toucher go to that of the smallest such
    /// block around them.
    fn spread(&mut self, entries: &Entries, mut brought: impl FnMut(StackId, Backing)) {
        let orphan = |slot: Slot, page: usize| {
            entries[page].content.is_some()
                && (slot.is_empty() || slot.presence == Presence::Missing)
        };
        if !(0..CHUNK_PAGES).any(|page| orphan(self.slots[page], page)) {
            return;
        }
        for length in (1..=CHUNK_PAGES.ilog2()).map(|order| 1 << order) {
            for block in (0..CHUNK_PAGES).step_by(length).map(|start| start..start + length) {
                let whole = is_one_folio(entries, block.clone());
                if !whole && length > FAULT_AROUND_PAGES {
                    continue;
                }
                let comes_along =
                    |page: usize| whole || entries[page].content == Some(Content::File);
                let donors = block.clone().filter(|&page| {
                    self.slots[page].touched.is_some()
                        && self.slots[page].presence != Presence::Missing
                });
                // The file's page that was faulted on may have been replaced by a copy since.
                let best = donors.min_by_key(|&page| {
                    (!comes_along(page), self.slots[page].presence != Presence::Fresh)
                });
                let Some(donor) = best else { continue };
                let (stack, presence) = (self.stacks[donor], self.slots[donor].presence);
                for page in block.filter(|&page| comes_along(page)) {
                    if let Some(content) = entries[page].content
                        && orphan(self.slots[page], page)
                    {
                        let touched = Some(backing(content));
                        self.put(page, Slot { touched, presence, ..self.slots[page] }, stack);
                        brought(stack, backing(content));
                    }
                }
            }
        }
    }

    pub fn recount(&mut self) {
        self.shares.clear();
        self.gone = Gone::default();
        for (page, slot) in self.slots.iter().enumerate() {
            if slot.presence == Presence::Missing {
                self.gone.count(*slot);
                continue;
            }
            let Some(backing) = slot.touched else { continue };
            let stack = self.stacks[page];
            // A copy of a page that others still share is new memory, though it adds no address.
            let inherited = match slot.older {
                Some(Content::Private) => backing == Backing::Anonymous,
                Some(Content::File) => backing == Backing::File,
                Some(Content::Forked) | None => false,
            };
            self.gone.anonymous +=
                u64::from(matches!(slot.older, Some(Content::Private | Content::Forked)));
            match self.shares.iter_mut().rfind(|s| (s.stack, s.backing) == (stack, backing)) {
                Some(share) => {
                    share.pages += 1;
                    share.inherited += u64::from(inherited);
                }
                None => self.shares.push(Share {
                    stack,
                    backing,
                    pages: 1,
                    inherited: inherited.into(),
                }),
            }
        }
    }
}

fn backing(content: Content) -> Backing {
    if content == Content::File { Backing::File } else { Backing::Anonymous }
}

/// Whether the pages are of one kind, and as far as is known an aligned run in physical memory too.
fn is_one_folio(entries: &Entries, block: Range<usize>) -> bool {
    let first = entries[block.start];
    first.content.is_some()
        && first.frame.is_none_or(|frame| frame % block.len() as u64 == 0)
        && (0..).zip(&entries[block]).all(|(index, entry)| {
            entry.content == first.content && entry.frame == first.frame.map(|frame| frame + index)
        })
}
