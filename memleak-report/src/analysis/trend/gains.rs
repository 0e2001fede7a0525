//! What each site gained in each window. Nothing is inferred about the time between windows, so
//! no slope is ever sampled across a gap or a restart.

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::digest::{Row, Sign};
use super::lives::{Entry, Life, Service};
use crate::analysis::matching::{Identity, Match, Matcher};
use crate::model::ViewKind;

/// One view of one service, with its sites matched and numbered.
pub(super) struct Sites {
    kind: ViewKind,
    since: Option<Timestamp>,
    pub matcher: Matcher,
    pub numbers: FxHashMap<Match, usize>,
    /// The number of the site for each identity of [`Row::site`].
    of_identity: FxHashMap<usize, usize>,
}

/// A stretch of traced time that no other covers.
pub(super) struct Stretch<'a> {
    pub entry: &'a Entry,
    pub seconds: f64,
    pub gains: Vec<Gain>,
}

#[derive(Clone, Copy)]
pub(super) struct Gain {
    pub site: usize,
    pub bytes: f64,
    pub sign: Sign,
}

impl Sites {
    pub fn of(
        service: &Service,
        kind: ViewKind,
        identities: &[Identity],
        since: Option<Timestamp>,
    ) -> Self {
        let mut matcher = Matcher::default();
        let mut last_life: FxHashMap<usize, usize> = FxHashMap::default();
        for (number, life) in service.lives.iter().enumerate() {
            let views = life.entries.iter().filter_map(|entry| entry.views[kind as usize].as_ref());
            let rows = views.flat_map(|view| view.rows.unpack());
            let first_seen = rows.filter(|row| last_life.insert(row.site, number) != Some(number));
            matcher.add(first_seen.map(|row| identities[row.site]));
        }
        let mut numbers = FxHashMap::default();
        let of_identity = (last_life.into_keys())
            .map(|identity| {
                let next = numbers.len();
                (identity, *numbers.entry(matcher.of(identities[identity])).or_insert(next))
            })
            .collect();
        Self { kind, since, matcher, numbers, of_identity }
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// The snapshots of a life that have this view.
    pub fn entries<'a>(&self, life: &'a Life) -> Vec<&'a Entry> {
        life.entries.iter().filter(|entry| entry.views[self.kind as usize].is_some()).collect()
    }

    /// Whether the trace of `entry` began before the time that was asked for.
    pub fn is_cut(&self, entry: &Entry) -> bool {
        self.since.is_some_and(|since| entry.window.start < since)
    }

    /// Passes the stretches of a life to `each`, oldest first.
    pub fn walk<'a>(&self, life: &'a Life, mut each: impl FnMut(Stretch<'a>)) {
        let entries = self.entries(life);
        for run in entries.chunk_by(|a, b| b.continues(a)) {
            // When the start of a long trace was pruned or not asked for, the first snapshot that
            // is left only says where the rest start from.
            let is_baseline = run.get(1).is_some_and(|second| {
                let first = run[0].window.seconds;
                self.is_cut(run[0]) || first > 2.0 * (second.window.seconds - first)
            });
            let mut before: FxHashMap<usize, i64> = FxHashMap::default();
            let (mut start, mut was_whole) = (0.0, true);
            for (place, entry) in run.iter().enumerate() {
                let Some(view) = &entry.views[self.kind as usize] else { continue };
                let seconds = entry.window.seconds - start;
                let mut gain = |row: Row| {
                    let bytes = if run.len() > 1 && row.gain == row.net {
                        let unseen = if was_whole { 0 } else { row.net };
                        row.net as f64 - before.insert(row.site, row.net).unwrap_or(unseen) as f64
                    } else if run.len() > 1 {
                        before.insert(row.site, row.net);
                        row.gain as f64 * seconds / entry.window.seconds
                    } else if row.sign.is_fickle() && !view.balanced {
                        row.gain.min(0) as f64
                    } else {
                        row.gain as f64
                    };
                    Gain { site: self.of_identity[&row.site], bytes, sign: row.sign }
                };
                let gains = view.rows.unpack().into_iter().map(&mut gain).collect();
                if seconds > 0.0 && !(is_baseline && place == 0) {
                    each(Stretch { entry, seconds, gains });
                }
                (start, was_whole) = (entry.window.seconds, view.whole);
            }
        }
    }
}
