//! One finding for each cause: the groups that hang off one another, and the sites that feed them.

use super::{advice, climb, is_growing};
use crate::analysis::handover;
use crate::model::{
    Cause, Finding, FindingCause, Group, Judgement, Method, Site, SiteHash, Snapshot, ViewKind,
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
    // A site whose blocks differ in size feeds several groups.
    let is_alone =
        |it: &&mut Group| is_growing(&it.judgement) && it.sites.is_empty() && it.part_of.is_none();
    for group in census.groups.iter_mut().filter(is_alone).filter(|_| heap.method != Method::Bursts)
    {
        let feeds = |site: &&Site| site.sizes.iter().any(|it| group.serves(it.size));
        let sites = heap.sites.iter().filter(|site| is_growing(&site.judgement)).filter(feeds);
        let fastest = sites.max_by(|a, b| rate(&a.judgement).total_cmp(&rate(&b.judgement)));
        group.sites.extend(fastest.map(|site| site.id));
    }
}

/// Whether two growing groups, each with its growing sites, have one cause.
fn are_related(snapshot: &Snapshot, (a, a_sites): &Fed, (b, b_sites): &Fed) -> bool {
    let shares_site = a_sites.iter().any(|site| b_sites.iter().any(|other| site.id == other.id));
    // The C library keeps a small block for each thread.
    let starts_threads = |site: &&Site| {
        let mut frames = site.stack.iter().filter_map(|&index| snapshot.frames.get(index));
        frames.any(|frame| frame.function.as_ref().is_some_and(|it| it.contains("pthread_create")))
    };
    a.part_of == Some(b.key)
        || shares_site
        || (a.is_oversize_of(b) || a.is_alike(b)) && a_sites.is_empty()
        || b.is_mapping()
            && (a.is_mapping() || b.is_thread_stacks() && a_sites.iter().any(starts_threads))
}

type Fed<'a> = (&'a Group, Vec<&'a Site>);

pub fn clusters<'a>(snapshot: &'a Snapshot) -> Vec<Cluster<'a>> {
    let groups = snapshot.groups();
    let fed = |group: &'a Group| -> Fed {
        let sites = group.sites.iter().filter_map(|&id| snapshot.site(id));
        (group, sites.filter(|site| is_growing(&site.judgement)).collect())
    };
    let mut rest: Vec<_> = groups.iter().rev().map(fed).collect();
    rest.retain(|(group, sites)| is_growing(&group.judgement) || !sites.is_empty());
    let (mut clusters, mut mappings) = (Vec::new(), Cluster::default());
    while let Some(first) = rest.pop() {
        let (mut cluster, mut open) = (Cluster::default(), vec![first]);
        while let Some(next) = open.pop() {
            let is_related =
                |it: &mut Fed| are_related(snapshot, it, &next) || are_related(snapshot, &next, it);
            open.extend(rest.extract_if(.., is_related));
            cluster.add(next);
        }
        match cluster.groups.iter().any(|group| group.is_mapping()) {
            true => mappings = cluster,
            false => clusters.push(cluster),
        }
    }
    mappings.is_mappings = true;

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

impl<'a> Cluster<'a> {
    fn add(&mut self, (group, mut sites): Fed<'a>) {
        sites.retain(|site| self.sites.iter().all(|known| known.id != site.id));
        self.groups.push(group);
        self.sites.extend(sites);
        // A site counts through its groups, unless none of them is seen to grow.
        let grows = |site: &&&Site| {
            self.groups.iter().any(|it| is_growing(&it.judgement) && it.sites.contains(&site.id))
        };
        let sites = self.sites.iter().filter(|site| !grows(site)).map(|site| &site.judgement);
        self.rate = self.groups.iter().map(|group| &group.judgement).chain(sites).map(rate).sum();
    }

    /// The group that holds most names the finding, unless it is only a container's own node.
    fn put_in_order(&mut self) {
        self.groups.sort_by_key(|group| {
            let is_class = group.type_name.as_deref().is_some_and(crate::names::is_own_type);
            let held = group.retained_bytes.unwrap_or(group.bytes);
            std::cmp::Reverse((is_growing(&group.judgement), is_class, held))
        });
        let lead = self.groups.first().filter(|lead| is_growing(&lead.judgement));
        let lead = lead.map_or(&[][..], |lead| &lead.sites);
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
        let is_runtime = self.sites.is_empty()
            && self.groups.first().is_some_and(|lead| handover::holds_the_heap(snapshot, lead));
        let (cause, next) = match self.is_mappings {
            _ if is_runtime => (FindingCause::Runtime, handover::next_step(snapshot)),
            true => (FindingCause::Mappings, advice::for_cluster(snapshot, self)),
            false => (FindingCause::Heap, advice::for_cluster(snapshot, self)),
        };
        Finding {
            cause,
            bytes_per_second: Some(self.rate),
            groups: self.groups.iter().map(|group| group.key).collect(),
            sites,
            next,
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
        _ if is_outside_the_census(snapshot) => FindingCause::Runtime,
        _ => FindingCause::Unknown,
    };
    let next = match cause {
        FindingCause::Runtime => handover::next_step(snapshot),
        _ => advice::for_remainder(snapshot),
    };
    Finding { cause, bytes_per_second: Some(rate), next, ..Finding::default() }
}

/// Whether it is the mappings of an uncounted runtime that have gained most, and not the heaps.
fn is_outside_the_census(snapshot: &Snapshot) -> bool {
    let largest = snapshot.groups().iter().max_by_key(|group| group.judgement.net_bytes);
    largest.is_some_and(|group| handover::holds_the_heap(snapshot, group))
}
