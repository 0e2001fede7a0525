//! Which sites of different processes are the same site.
//!
//! An `id` says so outright, but changes with every build. A `key` outlasts a build, but is shared
//! by the calls within one function. So ids are used while they carry over, and the key once they
//! do not; if several sites then have that key, they can only be taken together.

use rustc_hash::FxHashMap;

use crate::model::{Backing, ComparisonDiagnostic, Frame, Module, Site, SiteHash};
use crate::names::short_name;

/// All that is known of who a site is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub id: SiteHash,
    pub key: SiteHash,
    pub backing: Option<Backing>,
}

impl Identity {
    pub fn of(site: &Site) -> Self {
        Self { id: site.id, key: site.key, backing: site.backing }
    }
}

/// What the sites that are the same have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Match {
    Id(SiteHash, Option<Backing>),
    Name(SiteHash, Option<Backing>),
}

#[derive(Default)]
pub struct Matcher {
    families: FxHashMap<(SiteHash, Option<Backing>), Family>,
}

/// The sites that have one key.
#[derive(Default)]
struct Family {
    /// Every id so far.
    ids: Vec<SiteHash>,
    /// Some process had none of the ids of those before it.
    renamed: bool,
    /// Some process had several.
    crowded: bool,
}

impl Matcher {
    /// Adds the sites of the next process, each once.
    pub fn add(&mut self, sites: impl IntoIterator<Item = Identity>) {
        let mut sites: Vec<_> = sites.into_iter().map(|s| ((s.key, s.backing), s.id)).collect();
        sites.sort_unstable();
        for members in sites.chunk_by(|a, b| a.0 == b.0) {
            let family = self.families.entry(members[0].0).or_default();
            let carried = members.iter().any(|(_, id)| family.ids.binary_search(id).is_ok());
            family.renamed |= !carried && !family.ids.is_empty();
            family.crowded |= members.len() > 1;
            family.ids.extend(members.iter().map(|member| member.1));
            family.ids.sort_unstable();
            family.ids.dedup();
        }
    }

    pub fn of(&self, site: Identity) -> Match {
        match self.families.get(&(site.key, site.backing)) {
            Some(family) if family.renamed => Match::Name(site.key, site.backing),
            _ => Match::Id(site.id, site.backing),
        }
    }

    /// Tells how `sites`, one for each match, were matched, if not all by id.
    pub fn notes(&self, sites: &[Site], frames: &[Frame]) -> Vec<ComparisonDiagnostic> {
        let by_name = sites.iter().filter_map(|site| {
            let family = self.families.get(&(site.key, site.backing))?;
            family.renamed.then_some((site, family.crowded))
        });
        let (ambiguous, plain): (Vec<_>, Vec<_>) = by_name.partition(|&(_, crowded)| crowded);
        let name = |&(site, _): &(&Site, bool)| {
            let function = site.stack.iter().find_map(|&frame| frames[frame].function.as_ref());
            function
                .map_or(site.id.to_string(), |name| format!("{} in {}", site.id, short_name(name)))
        };
        let matched =
            (!plain.is_empty()).then_some(ComparisonDiagnostic::MatchedByName(plain.len()));
        let names: Vec<_> = ambiguous.iter().map(name).collect();
        let ambiguous =
            (!names.is_empty()).then_some(ComparisonDiagnostic::AmbiguousMatches(names));
        matched.into_iter().chain(ambiguous).collect()
    }
}

/// Whether a file that both lists have is another build in the second.
pub fn is_rebuilt(old: &[Module], new: &[Module]) -> bool {
    fn name(module: &Module) -> Option<&str> {
        module.path.rsplit('/').next()
    }
    new.iter().any(|module| {
        let mut namesakes = old.iter().filter(|old| name(old) == name(module)).peekable();
        namesakes.peek().is_some() && namesakes.all(|old| old.build_id != module.build_id)
    })
}

/// Makes one site of those that match: the first, with the memory of all.
pub fn merge(sites: Vec<Site>, matcher: &Matcher) -> Vec<Site> {
    let mut places: FxHashMap<Match, usize> = FxHashMap::default();
    let mut merged: Vec<Site> = Vec::with_capacity(sites.len());
    for site in sites {
        let place = *places.entry(matcher.of(Identity::of(&site))).or_insert(merged.len());
        let Some(first) = merged.get_mut(place) else {
            merged.push(site);
            continue;
        };
        let sum = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let bound = |a: Option<u64>, b: Option<u64>| {
            a.or(b).and(sum(a.or(Some(first.bytes)), b.or(Some(site.bytes))))
        };
        (first.bytes_low, first.bytes_high) =
            (bound(first.bytes_low, site.bytes_low), bound(first.bytes_high, site.bytes_high));
        first.bytes = first.bytes.saturating_add(site.bytes);
        first.count = first.count.saturating_add(site.count);
        first.allocated_bytes = sum(first.allocated_bytes, site.allocated_bytes);
        first.allocated_count = sum(first.allocated_count, site.allocated_count);
        (first.peak_bytes, first.ages) = (None, Vec::new());
        first.judgement.add(&site.judgement);
    }
    merged
}
