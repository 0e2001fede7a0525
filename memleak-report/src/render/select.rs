//! Which views and sites a report shows, and in what order.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::{Options, Sort, Weight};
use crate::model::{Site, Snapshot, View, ViewKind};

pub fn views<'a>(snapshot: &'a Snapshot, options: &Options) -> Vec<(ViewKind, &'a View)> {
    snapshot.views().filter(|&(kind, _)| options.view.is_none_or(|only| only == kind)).collect()
}

/// Puts anything that stands for a site in the order asked for. Ties keep the snapshot's order.
pub fn sort<T>(items: &mut [T], options: &Options, site: impl Fn(&T) -> &Site) {
    let amount = |item: &T| options.weight.amount(site(item));
    match order(options) {
        None => {}
        Some(Sort::Size) => items.sort_by_key(|item| Reverse(amount(item).bytes)),
        Some(Sort::Count) => items.sort_by_key(|item| Reverse(amount(item).count)),
        Some(Sort::Growth) => items.sort_by(|a, b| {
            let rate = |item| site(item).judgement.bytes_per_second.unwrap_or(0.0) + 0.0;
            let by_change = site(b).delta_bytes.cmp(&site(a).delta_bytes);
            rate(b).total_cmp(&rate(a)).then(by_change)
        }),
    }
}

fn order(options: &Options) -> Option<Sort> {
    options.sort.or(match options.weight {
        Weight::Live => None,
        Weight::Allocated => Some(Sort::Size),
        Weight::Count | Weight::AllocatedCount => Some(Sort::Count),
    })
}

/// The snapshot with only the views and sites asked for, in order. Totals stay whole.
pub fn narrow<'a>(snapshot: &'a Snapshot, options: &Options) -> Cow<'a, Snapshot> {
    if options.top.is_none() && options.view.is_none() && order(options).is_none() {
        return Cow::Borrowed(snapshot);
    }
    let mut narrowed = snapshot.clone();
    let mut new_index = vec![None; snapshot.frames.len()];
    let mut frames = Vec::new();
    for kind in ViewKind::ALL {
        let slot = narrowed.view_mut(kind);
        slot.take_if(|_| options.view.is_some_and(|only| only != kind));
        let Some(view) = slot else { continue };
        sort(&mut view.sites, options, |site| site);
        let omitted = view.sites.len().saturating_sub(options.top.unwrap_or(usize::MAX));
        view.sites.truncate(view.sites.len() - omitted);
        view.sites_omitted = view.sites_omitted.saturating_add(omitted as u64);
        for index in view.sites.iter_mut().flat_map(|site| &mut site.stack) {
            *index = *new_index[*index].get_or_insert_with(|| {
                frames.push(snapshot.frames[*index].clone());
                frames.len() - 1
            });
        }
    }
    narrowed.frames = frames;
    if let Some(census) = narrowed.census.as_mut().filter(|_| snapshot.is_census()) {
        let kept = options.top.unwrap_or(usize::MAX).min(census.groups.len());
        census.groups_omitted += census.groups.drain(kept..).count() as u64;
    }
    Cow::Owned(narrowed)
}
