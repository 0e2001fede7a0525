//! One finding for each cause: the groups that hang off one another, and the sites that feed them.

use std::collections::BTreeMap;

use super::{advice, climb, is_growing};
use crate::model::{
    Cause, Finding, FindingCause, Group, Judgement, Site, SiteHash, Snapshot, ViewKind,
};

/// Free memory that is not growing is a finding from this size on, if it is most of its heap.
const MUCH_FREE: u64 = 64 << 20;

/// Groups and sites that grow for one reason.
#[derive(Default)]
pub struct Cluster<'a> {
    pub groups: Vec<&'a Group>,
    pub sites: Vec<&'a Site>,
    pub rate: f64,
    is_mappings: bool,
}

fn rate(judgement: &Judgement) -> f64 {
    judgement.bytes_per_second.filter(|_| is_growing(judgement)).unwrap_or(0.0)
}

/// Gives each growing site of the heap to the group that its blocks are counted in.
pub fn link_sites(snapshot: &mut Snapshot) {
    let Snapshot { heap: Some(heap), census: Some(census), .. } = snapshot else { return };
    for site in heap.sites.iter().filter(|site| is_growing(&site.judgement)) {
        if census.groups.iter().any(|group| group.sites.contains(&site.id)) {
            continue;
        }
        let size = site.sizes.first().map_or(site.bytes / site.count.max(1), |it| it.size);
        // Of the groups that could be its own, the one that has gained most nearly as much.
        let misfit = |group: &Group| {
            let gained = |judgement: &Judgement| judgement.net_bytes.unwrap_or(0).max(1) as f64;
            (gained(&group.judgement) / gained(&site.judgement)).ln().abs()
        };
        let candidates = census.groups.iter_mut().filter(|group| group.serves(size));
        if let Some(group) = candidates.min_by(|a, b| misfit(a).total_cmp(&misfit(b))) {
            group.sites.push(site.id);
        }
    }
}

pub fn clusters(snapshot: &Snapshot) -> Vec<Cluster<'_>> {
    let groups = snapshot.groups();
    let growing_sites = |group: &Group| -> Vec<&Site> {
        let sites = group.sites.iter().filter_map(|&id| snapshot.site(id));
        sites.filter(|site| is_growing(&site.judgement)).collect()
    };
    let grows = |group: &Group| is_growing(&group.judgement) || !growing_sites(group).is_empty();
    let holder =
        |group: &&Group| groups.iter().find(|it| Some(it.key) == group.part_of && grows(it));
    let mut clusters = BTreeMap::<_, Cluster>::new();
    for group in groups.iter().filter(|group| grows(group)) {
        // Groups may hold each other in a ring, in which the lowest key stands for all.
        let way: Vec<_> =
            std::iter::successors(Some(group), holder).take(2 * groups.len()).collect();
        let root = way[(way.len() - 1).min(groups.len())..].iter().map(|it| it.key).min();
        let cluster = clusters.entry(root.filter(|_| !group.is_mapping())).or_default();
        let mut sites = growing_sites(group);
        sites.retain(|site| cluster.sites.iter().all(|known| known.id != site.id));
        let of_sites = sites.iter().map(|site| rate(&site.judgement)).sum();
        cluster.rate +=
            if is_growing(&group.judgement) { rate(&group.judgement) } else { of_sites };
        cluster.groups.push(group);
        cluster.sites.extend(sites);
    }

    let mut mappings = Cluster { is_mappings: true, ..clusters.remove(&None).unwrap_or_default() };
    let mut clusters: Vec<_> = clusters.into_values().collect();
    let is_linked = |site: &Site| groups.iter().any(|group| group.sites.contains(&site.id));
    for (kind, view) in snapshot.views() {
        let sites = view.sites.iter().filter(|it| is_growing(&it.judgement) && !is_linked(it));
        if matches!(kind, ViewKind::Heap | ViewKind::Kernel) {
            let alone = |site| Cluster { sites: vec![site], ..Cluster::default() };
            clusters.extend(sites.map(|it| Cluster { rate: rate(&it.judgement), ..alone(it) }));
        } else {
            mappings
                .sites
                .extend(sites.filter(|site| !super::sites::grows_in_heap(snapshot, site)));
        }
    }
    if mappings.groups.is_empty() {
        let fastest = mappings.sites.iter().map(|site| rate(&site.judgement)).fold(0.0, f64::max);
        mappings.rate = climb(snapshot).map_or(fastest, |footprint| footprint.min(fastest));
    }
    clusters.extend(Some(mappings).filter(|mappings| mappings.rate > 0.0));
    clusters.iter_mut().for_each(Cluster::put_in_order);
    clusters
}

impl Cluster<'_> {
    /// The group that holds most names the finding, unless it is only a container's own node.
    fn put_in_order(&mut self) {
        self.groups.sort_by_key(|group| {
            let is_class = group.type_name.as_deref().is_some_and(crate::names::is_own_type);
            let held = group.retained_bytes.unwrap_or(group.bytes);
            std::cmp::Reverse((is_growing(&group.judgement), is_class, held))
        });
        let lead = self.groups.first().map_or(&[][..], |lead| &lead.sites);
        self.sites.sort_by(|a, b| {
            let leads = |site: &Site| lead.contains(&site.id);
            leads(b).cmp(&leads(a)).then(rate(&b.judgement).total_cmp(&rate(&a.judgement)))
        });
    }

    /// Whether `--ignore` names the finding's group or its main site.
    pub fn is_ignored(&self) -> bool {
        self.groups.first().is_some_and(|lead| lead.judgement.ignored)
            || self.sites.first().is_some_and(|main| main.judgement.ignored)
    }

    pub fn finding(&self, snapshot: &Snapshot) -> Finding {
        let candidates =
            self.groups.first().into_iter().flat_map(|lead| lead.sites.iter().copied());
        let sites: Vec<SiteHash> = match &self.sites[..] {
            [] => candidates.collect(),
            sites => sites.iter().map(|site| site.id).collect(),
        };
        Finding {
            cause: if self.is_mappings { FindingCause::Mappings } else { FindingCause::Heap },
            bytes_per_second: Some(self.rate),
            groups: self.groups.iter().map(|group| group.key).collect(),
            sites,
            next: advice::for_cluster(snapshot, self),
        }
    }
}

/// Free memory that grows along with the footprint, or that is most of a heap.
pub fn retention(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let heaps = snapshot.census.iter().flat_map(|census| &census.heaps);
    heaps.filter_map(|heap| {
        let rates = heap.free_bytes_per_second.zip(climb(snapshot));
        let rate = rates.filter(|(free, all)| *free > all / 2.0).map(|(free, all)| free.min(all));
        (rate.is_some() || heap.free_bytes > MUCH_FREE.max(heap.bytes)).then(|| Finding {
            cause: FindingCause::Retention,
            bytes_per_second: rate,
            next: advice::for_retention(heap),
            ..Finding::default()
        })
    })
}

/// Growth of the footprint at this rate, in no group or site.
pub fn remainder(snapshot: &Snapshot, rate: f64) -> Finding {
    let memory = snapshot.memory.as_ref();
    let cause = match memory.and_then(|memory| memory.growth?.cause) {
        Some(Cause::LiveHeap) => FindingCause::Heap,
        Some(Cause::Retained) => FindingCause::Retention,
        Some(Cause::Direct) => FindingCause::Mappings,
        Some(Cause::Runtime) => FindingCause::Runtime,
        _ => FindingCause::Unknown,
    };
    let next = advice::for_remainder(snapshot);
    Finding { cause, bytes_per_second: Some(rate), next, ..Finding::default() }
}
