//! The brk view of one address space: which stack added each part of the heap segment.

use memleak_common::event::MappingCall;
use memleak_common::stack::StackId;

use super::holdings::{Bucket, Held, Holdings};
use super::ranges::{Ranges, Span};

#[derive(Debug, Default)]
pub struct Segment {
    /// Where the segment ended when tracing began, and where it ends now.
    origin: u64,
    end: Option<u64>,
    /// When `origin` was read from the kernel's list.
    adopted: u64,
    /// The stack of each expansion, and its time, which keeps it apart from its neighbours.
    expansions: Ranges<(StackId, u64)>,
}

impl Segment {
    pub fn adopt(&mut self, end: u64, time: u64) {
        if self.end.is_none() {
            (self.origin, self.end, self.adopted) = (end, Some(end), time);
        }
    }

    /// Follows the break to `end`, and gives the part that the call added or removed.
    pub fn follow(&mut self, call: &MappingCall, end: u64, moved: bool) -> Span {
        let before = self.end.replace(end);
        // A call from before the list was read knows better where the segment began.
        if before.is_none() || call.returned < self.adopted {
            self.origin = before.map_or(end, |_| self.origin.min(end));
        }
        let before = before.unwrap_or(end);
        self.expansions.set(end..u64::MAX, None);
        if moved {
            self.expansions.set(before..end, Some((call.stack, call.returned)));
            before..end
        } else {
            end..end
        }
    }

    pub fn holdings(&self) -> Holdings {
        let replaced = self.origin.saturating_sub(self.end.unwrap_or(0));
        let mut holdings = Holdings { replaced, ..Holdings::default() };
        for (span, (stack, _)) in self.expansions.iter() {
            let inherited = span.end.min(self.origin).saturating_sub(span.start);
            let held = Held { bytes: span.end - span.start, count: 1, inherited };
            holdings.hold(stack, Bucket::default(), held);
            holdings.replaced += inherited;
        }
        holdings
    }
}
