//! The few sites that get series of their own.

use rustc_hash::FxHashMap;

use crate::model::{Site, Snapshot, View};
use crate::render::stack::Stacks;
use crate::render::{Options, select};

pub struct Name {
    pub key: String,
    pub function: String,
}

/// Some sites' figures, added up.
#[derive(Default)]
pub struct Group {
    pub bytes: f64,
    pub count: f64,
    pub delta: Option<f64>,
    /// How many are findings; the rest is of those alone.
    pub growing: f64,
    pub rate: f64,
    pub seconds_to_limit: Option<f64>,
}

impl Group {
    pub fn of<'a>(sites: impl IntoIterator<Item = &'a Site>) -> Self {
        let mut group = Self::default();
        for site in sites {
            group.bytes += site.bytes as f64;
            group.count += site.count as f64;
            if let Some(delta) = site.delta_bytes {
                *group.delta.get_or_insert(0.0) += delta as f64;
            }
            if site.judgement.is_finding() {
                group.growing += 1.0;
                group.rate += site.judgement.bytes_per_second.unwrap_or(0.0);
                let times = [group.seconds_to_limit, site.judgement.seconds_to_limit];
                group.seconds_to_limit = times.into_iter().flatten().reduce(f64::min);
            }
        }
        group
    }
}

/// The first `top` sites, then all others as one. Sites are merged by `key`, so that a series
/// carries on when the program is rebuilt.
pub fn leading(
    snapshot: &Snapshot,
    view: &View,
    options: &Options,
    top: usize,
) -> Vec<(Name, Group)> {
    let mut sites: Vec<&Site> = view.sites.iter().collect();
    sites.retain(|site| {
        options.weight.amount(site).count > 0
            || site.judgement.is_finding()
            || site.delta_bytes.unwrap_or(0) != 0
    });
    select::sort(&mut sites, options, |site| site);
    let mut places = FxHashMap::default();
    let mut groups: Vec<Vec<&Site>> = Vec::new();
    for site in sites {
        let place = *places.entry(site.key).or_insert(groups.len().min(top));
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(site);
    }
    let stacks = Stacks::new(snapshot);
    let named = groups.into_iter().enumerate().map(|(place, sites)| {
        let name = if place < top {
            Name { key: sites[0].key.to_string(), function: stacks.headline(sites[0]) }
        } else {
            Name { key: "other".into(), function: "other".into() }
        };
        (name, Group::of(sites))
    });
    named.collect()
}
