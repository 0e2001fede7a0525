//! The mmap view of one address space: which stack mapped each page.

use memleak_common::class::SizeClass;
use memleak_common::event::MappingCall;
use memleak_common::stack::StackId;
use memleak_report::analysis::SiteKey;
use memleak_report::model::Backing;
use rustc_hash::FxHashMap;

use super::call::Mapped;
use super::holdings::{Bucket, Held, Holdings};
use super::listing::Listed;
use super::ranges::{Ranges, Span};

/// The kernel joins neighbouring mappings, so its own limit on their number does not bound ours.
const MAX_AREAS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Area {
    /// `None` for a mapping from before the attach.
    stack: Option<StackId>,
    /// When the call returned, or the list was read. It also tells one call's areas from another's.
    since: u64,
    /// Of the length that the call asked for.
    class: SizeClass,
    /// This address space was the process's before the attach, though maybe at another address.
    older: bool,
    file: bool,
    accessible: bool,
    /// The kernel's last list did not have it.
    unlisted: bool,
}

impl Area {
    fn new(stack: Option<StackId>, since: u64, span: &Span, file: bool, accessible: bool) -> Self {
        let class = SizeClass::of_slab_request(span.end - span.start);
        Self { stack, since, class, older: stack.is_none(), file, accessible, unlisted: false }
    }

    fn backing(&self) -> Backing {
        match (self.accessible, self.file) {
            (false, _) => Backing::Reserved,
            (true, true) => Backing::File,
            (true, false) => Backing::Anonymous,
        }
    }
}

#[derive(Debug, Default)]
pub struct Mappings {
    areas: Ranges<Area>,
    /// When the mappings from before the attach were read.
    adopted: Option<u64>,
    released: FxHashMap<Bucket, u64>,
    /// Mappings left out because there were too many.
    pub dropped: u64,
}

impl Mappings {
    /// Takes what the kernel listed at `time`, and no call accounts for, as older memory.
    pub fn adopt(&mut self, listed: &[Listed], time: u64) {
        self.adopted = Some(time);
        for listed in listed.iter().filter(|listed| !listed.heap) {
            let older = Area::new(None, time, &listed.span, listed.file, listed.accessible);
            for (span, known) in self.areas.pieces(listed.span.clone()) {
                self.areas.set(span, known.or(Some(older)));
            }
        }
    }

    pub fn backing_at(&self, address: u64) -> Option<Backing> {
        self.areas.get(address).map(|area| area.backing())
    }

    pub fn map(&mut self, call: &MappingCall, mapped: &Mapped) -> Backing {
        let Mapped { span, file, accessible, overlays } = mapped.clone();
        let new = Area::new(Some(call.stack), call.returned, &span, file, accessible);
        if self.areas.len() >= MAX_AREAS {
            self.dropped += 1;
            self.unmap(call, span);
            return new.backing();
        }
        for (piece, old) in self.areas.pieces(span) {
            let old = old.filter(|old| old.since < call.returned);
            // Committing a reservation is growth; mapping the same kind of memory anew is not.
            let older =
                overlays && old.is_some_and(|old| old.older && old.backing() == new.backing());
            if let Some(old) = old.filter(|_| !older) {
                self.release(&piece, old);
            }
            self.areas.set(piece, Some(Area { older, ..new }));
        }
        new.backing()
    }

    pub fn unmap(&mut self, call: &MappingCall, span: Span) {
        for (piece, old) in self.take(call, span) {
            self.release(&piece, old);
        }
    }

    /// Like a reallocated block, the whole of `to` goes to the call's stack.
    pub fn remap(
        &mut self,
        call: &MappingCall,
        from: Span,
        to: Span,
        keeps_source: bool,
    ) -> Backing {
        let source = self.areas.get(from.start).filter(|area| area.since < call.entered);
        let (file, accessible) = source.map_or((false, true), |area| (area.file, area.accessible));
        let new = Area::new(Some(call.stack), call.returned, &to, file, accessible);
        let kept = (from.end - from.start).min(to.end - to.start);
        let mut moved = Vec::new();
        if !keeps_source {
            self.unmap(call, from.start + kept..from.end);
            moved = self.take(call, from.start..from.start + kept);
        }
        for (piece, old) in self.areas.pieces(to.clone()) {
            if let Some(old) = old.filter(|old| old.since < call.returned) {
                self.release(&piece, old);
            }
        }
        self.areas.set(to.clone(), Some(new));
        // Until the list has been read, a source that no call made can only be older memory.
        if !keeps_source && self.adopted.is_none_or(|adopted| call.entered <= adopted) {
            self.areas.set(to.start..to.start + kept, Some(Area { older: true, ..new }));
        }
        for (piece, Area { older, file, accessible, .. }) in moved {
            let start = to.start + (piece.start - from.start);
            let area = Area { older, file, accessible, ..new };
            self.areas.set(start..start + (piece.end - piece.start), Some(area));
        }
        new.backing()
    }

    /// Removes what `call` can have removed. Anything reported after it was entered is another
    /// thread's, which was given the same addresses and returned first.
    fn take(&mut self, call: &MappingCall, span: Span) -> Vec<(Span, Area)> {
        let mut taken = Vec::new();
        for (piece, area) in self.areas.pieces(span) {
            if let Some(area) = area.filter(|area| area.since < call.entered) {
                self.areas.set(piece.clone(), None);
                taken.push((piece, area));
            }
        }
        taken
    }

    fn release(&mut self, span: &Span, area: Area) {
        if area.older {
            // The kernel lists neighbours as one, so only the release shows the length.
            let length = span.end - span.start;
            let class = SizeClass::of_slab_request(length);
            *self.released.entry(Bucket { backing: Some(area.backing()), class }).or_default() +=
                length;
        }
    }

    /// Takes protections from the kernel's list, since `mprotect` is not traced, and drops what two
    /// lists in a row lack. One is not enough: the call that moved it may still be on its way.
    pub fn compare(&mut self, listed: &[Listed]) {
        let mut changes = Vec::new();
        let mut listed = listed.iter().peekable();
        for (span, area) in self.areas.iter() {
            let mut at = span.start;
            while at < span.end {
                while listed.next_if(|listed| listed.span.end <= at).is_some() {}
                let (end, now) = match listed.peek() {
                    Some(&&Listed { ref span, accessible, .. }) if span.start <= at => {
                        (span.end, Some(Area { accessible, unlisted: false, ..area }))
                    }
                    next => (
                        next.map_or(u64::MAX, |next| next.span.start),
                        (!area.unlisted).then_some(Area { unlisted: true, ..area }),
                    ),
                };
                if now != Some(area) {
                    changes.push((at..end.min(span.end), area, now));
                }
                at = end;
            }
        }
        for (span, area, now) in changes {
            if now.is_none() {
                self.release(&span, area);
            }
            self.areas.set(span, now);
        }
    }

    /// The traced mappings that can have pages, in order of address.
    pub fn usable(&self) -> impl Iterator<Item = (Span, SiteKey)> {
        self.areas.iter().filter(|(_, area)| area.accessible).filter_map(|(span, area)| {
            Some((span, SiteKey { stack: area.stack?, backing: Some(area.backing()) }))
        })
    }

    pub fn holdings(&self) -> Holdings {
        let mut holdings = Holdings {
            released: self.released.clone(),
            replaced: self.released.values().sum(),
            ..Holdings::default()
        };
        let mut last_call = FxHashMap::default();
        for (span, area) in self.areas.iter() {
            let Some(stack) = area.stack else { continue };
            let bucket = Bucket { backing: Some(area.backing()), class: area.class };
            let bytes = span.end - span.start;
            let inherited = if area.older { bytes } else { 0 };
            let another = last_call.insert((stack, bucket), area.since) != Some(area.since);
            holdings.hold(stack, bucket, Held { bytes, count: another.into(), inherited });
            holdings.replaced += inherited;
        }
        holdings
    }
}
