//! Which sites the list has, and in what order.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Top;
use crate::model::{Backing, Site, SiteHash, Snapshot, ViewKind};
use crate::render::stack::Stacks;
use crate::render::{Options, Sort, select};

pub struct Row {
    /// Into the view's sites.
    pub site: usize,
    /// Since the baseline, or else since the last snapshot.
    pub change: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Suspicion,
    By(Sort),
    Change,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Suspicion => Self::By(Sort::Growth),
            Self::By(Sort::Growth) => Self::By(Sort::Size),
            Self::By(Sort::Size) => Self::By(Sort::Count),
            Self::By(Sort::Count) => Self::Change,
            Self::Change => Self::Suspicion,
        }
    }
}

/// What makes a site the same one in the next snapshot of its view.
pub type Identity = (SiteHash, Option<Backing>);

pub fn identity(site: &Site) -> Identity {
    (site.id, site.backing)
}

/// What every site held at a moment that the user marked.
pub struct Baseline {
    /// Into the window.
    pub seconds: f64,
    bytes: FxHashMap<(ViewKind, Identity), u64>,
}

impl Baseline {
    pub fn of(snapshot: &Snapshot) -> Self {
        let bytes = snapshot.views().flat_map(|(kind, view)| {
            view.sites.iter().map(move |site| ((kind, identity(site)), site.bytes))
        });
        Self { seconds: snapshot.window.seconds, bytes: bytes.collect() }
    }

    pub fn change(&self, kind: ViewKind, site: &Site) -> i64 {
        let then = self.bytes.get(&(kind, identity(site))).unwrap_or(&0);
        site.bytes.checked_signed_diff(*then).unwrap_or(0)
    }
}

impl Top {
    /// The sites that hold something or, given a baseline, that changed; and `kept` in any case.
    pub(super) fn rows_keeping(&self, kept: Option<Identity>) -> Vec<Row> {
        let Some((kind, view)) = self.view() else { return Vec::new() };
        let matching = matching_frames(&self.snapshot, &self.filter);
        let mut rows = Vec::new();
        for (index, site) in view.sites.iter().enumerate() {
            let (change, news) = match &self.baseline {
                Some(baseline) => (baseline.change(kind, site), false),
                None => (site.delta_bytes.unwrap_or(0), site.count > 0),
            };
            let found = matching.as_ref().is_none_or(|matching| {
                site.stack.iter().any(|&frame| matching[frame])
                    || site.id.to_string() == self.filter
            });
            if (found && (news || change != 0)) || Some(identity(site)) == kept {
                rows.push((site, Row { site: index, change }));
            }
        }
        match self.order {
            Order::Suspicion => {}
            Order::By(sort) => {
                let options = Options { sort: Some(sort), ..Options::default() };
                select::sort(&mut rows, &options, |(site, _)| site);
            }
            Order::Change => rows.sort_by_key(|(_, row)| Reverse(row.change)),
        }
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

/// For each frame, whether its name or place contains the filter, if there is one.
fn matching_frames(snapshot: &Snapshot, filter: &str) -> Option<Vec<bool>> {
    let (stacks, filter) = (Stacks::new(snapshot), filter.to_lowercase());
    let found = |text: String| text.to_lowercase().contains(&filter);
    let matches = |frame| found(stacks.name(frame)) || found(stacks.place(frame));
    (!filter.is_empty()).then(|| (0..snapshot.frames.len()).map(matches).collect())
}
