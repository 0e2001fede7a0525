//! Disjoint address ranges, each with a value.

use std::collections::BTreeMap;
use std::ops::Range;

pub type Span = Range<u64>;

#[derive(Debug)]
pub struct Ranges<T> {
    /// The end and the value, by start.
    by_start: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<T: Copy + PartialEq> Ranges<T> {
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Span, T)> {
        self.by_start.iter().map(|(&start, &(end, value))| (start..end, value))
    }

    pub fn get(&self, address: u64) -> Option<T> {
        let (_, &(end, value)) = self.by_start.range(..=address).next_back()?;
        (address < end).then_some(value)
    }

    /// `span` in consecutive pieces, with `None` for the gaps.
    pub fn pieces(&self, span: Span) -> Vec<(Span, Option<T>)> {
        let mut pieces = Vec::new();
        if span.is_empty() {
            return pieces;
        }
        let mut at = span.start;
        let before = self.by_start.range(..at).next_back();
        for (&start, &(end, value)) in before.into_iter().chain(self.by_start.range(span.clone())) {
            let end = end.min(span.end);
            if at < start {
                pieces.push((at..start, None));
                at = start;
            }
            if at < end {
                pieces.push((at..end, Some(value)));
                at = end;
            }
        }
        if at < span.end {
            pieces.push((at..span.end, None));
        }
        pieces
    }

    /// Gives all of `span` one value, or none. Neighbours of equal value are joined.
    pub fn set(&mut self, mut span: Span, value: Option<T>) {
        if span.is_empty() {
            return;
        }
        self.split(span.start);
        self.split(span.end);
        self.by_start.extract_if(span.clone(), |_, _| true).for_each(drop);
        let Some(value) = value else { return };
        if let Some(&(end, after)) = self.by_start.get(&span.end)
            && after == value
        {
            self.by_start.remove(&span.end);
            span.end = end;
        }
        match self.by_start.range_mut(..span.start).next_back() {
            Some((_, (end, before))) if *end == span.start && *before == value => *end = span.end,
            _ => _ = self.by_start.insert(span.start, (span.end, value)),
        }
    }

    fn split(&mut self, at: u64) {
        if let Some((_, first)) = self.by_start.range_mut(..at).next_back()
            && at < first.0
        {
            let second = *first;
            first.0 = at;
            self.by_start.insert(at, second);
        }
    }
}
