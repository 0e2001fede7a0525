//! What took the memory of a process that has died.
//!
//! A verdict needs steady growth, and a process can be filled in one burst while some trickle earns
//! the verdict. So here the bytes that were gained decide.

use std::cmp::Reverse;

use super::assess;
use crate::model::{
    Finding, FindingCause, FrameRemapper, Group, Judgement, Site, Snapshot, TargetVerdict, ViewKind,
};

/// A finding that gained less than one part in this many of the largest gain is beside the point.
const TRICKLE: i64 = 4;
const MAX_FINDINGS: usize = 3;

/// `snapshot` with only the findings that took the memory, the most first, and with only their groups
/// and sites. It has none of the blocks' contents.
pub fn excerpt(mut snapshot: Snapshot) -> Snapshot {
    if snapshot.assessment.is_none() {
        assess(&mut snapshot, 0.0);
    }
    let findings = culprits(&snapshot);
    let mut excerpt = Snapshot {
        modules: Vec::new(),
        frames: Vec::new(),
        notes: Vec::new(),
        deaths: Vec::new(),
        earlier_oom_kills: Vec::new(),
        ..snapshot.clone()
    };
    let mut remapper = FrameRemapper::from(&snapshot);
    for kind in ViewKind::ALL {
        let Some(mut view) = excerpt.view_mut(kind).take() else { continue };
        let all = view.sites.len();
        view.sites.retain(|site| findings.iter().any(|it| it.sites.contains(&site.id)));
        view.sites_omitted = view.sites_omitted.saturating_add((all - view.sites.len()) as u64);
        for site in &mut view.sites {
            site.stack = remapper.empty_site(site, &mut excerpt.frames, &mut excerpt.modules).stack;
            (site.peeks, site.blocks) = Default::default();
        }
        *excerpt.view_mut(kind) = Some(view);
    }
    if let Some(census) = &mut excerpt.census {
        let all = census.groups.len();
        census.groups.retain(|group| findings.iter().any(|it| it.groups.contains(&group.key)));
        census.groups_omitted =
            census.groups_omitted.saturating_add((all - census.groups.len()) as u64);
        census.groups.iter_mut().for_each(|group| group.peeks.clear());
        census.holders.clear();
        let holders: Vec<_> =
            census.groups.iter().flat_map(|it| &it.holding.held_by).flatten().collect();
        census.unnamed_holders.retain(|holder| holders.contains(&&holder.name));
    }
    excerpt.assessment.get_or_insert_default().findings = findings;
    excerpt
}

/// Makes the newest out-of-memory kill among the snapshot's deaths its first finding.
pub fn add_kill(snapshot: &mut Snapshot) {
    let Some(kill) = snapshot.last_oom_kill() else { return };
    let finding = Finding {
        cause: FindingCause::OomKill,
        next: format!(
            "memleak report --at {:.3} shows the last snapshot before it",
            kill.last_seen
        ),
        ..kill.findings().first().cloned().unwrap_or_default()
    };
    let assessment = snapshot.assessment.get_or_insert_default();
    assessment.findings.retain(|finding| finding.cause != FindingCause::OomKill);
    assessment.findings.insert(0, finding);
    if assessment.verdict == TargetVerdict::Clear {
        (assessment.verdict, assessment.smallest_leak_per_second) = Default::default();
        assessment.evidence = "memory is level, but what led to the kill may come again".into();
    }
}

fn gain(judgement: &Judgement) -> i64 {
    judgement.net_bytes.unwrap_or(0)
}

fn culprits(snapshot: &Snapshot) -> Vec<Finding> {
    let census = snapshot.census.as_ref();
    let gained = |finding: &Finding| {
        let groups = finding.groups.iter().filter_map(|&key| census?.group(key));
        let sites = finding.sites.iter().filter_map(|&id| snapshot.site(id));
        let of_groups = groups.map(|it| gain(&it.judgement)).fold(0, i64::saturating_add);
        let of_sites = sites.map(|it| gain(&it.judgement)).fold(0, i64::saturating_add);
        let of_rate = finding.bytes_per_second.unwrap_or(0.0) * snapshot.window.seconds;
        if finding.groups.is_empty() && finding.sites.is_empty() {
            of_rate as i64
        } else {
            of_groups.max(of_sites)
        }
    };
    let mut findings =
        snapshot.assessment.as_ref().map(|it| it.findings.clone()).unwrap_or_default();
    if let Some(suspect) = suspect(snapshot) {
        let is_known = |finding: &Finding| {
            suspect.groups.iter().any(|key| finding.groups.contains(key))
                || suspect.sites.iter().any(|id| finding.sites.contains(id))
        };
        if !findings.iter().any(is_known) {
            findings.retain(|finding| finding.cause != FindingCause::Unknown);
            findings.push(suspect);
        }
    }
    findings.sort_by_cached_key(|finding| Reverse(gained(finding)));
    let most = findings.first().map_or(0, gained);
    findings.retain(|it| it.cause == FindingCause::Retention || gained(it) >= most / TRICKLE);
    let mut merged: Vec<Finding> = Vec::new();
    for mut finding in findings {
        // The parts of an object gain more than it does, and so may get their verdicts sooner.
        let whole = finding.groups.first().and_then(|&key| census?.group(key)?.part_of);
        if let Some(whole) = whole.filter(|whole| !finding.groups.contains(whole)) {
            finding.groups.insert(0, whole);
        }
        let lead = finding.groups.first();
        match merged.iter_mut().find(|known| lead.is_some() && known.groups.first() == lead) {
            Some(known) => {
                known.groups.extend(&finding.groups[1..]);
                known.sites.extend(finding.sites);
                let rates = known.bytes_per_second.into_iter().chain(finding.bytes_per_second);
                known.bytes_per_second = rates.reduce(|sum, rate| sum + rate);
            }
            None => merged.push(finding),
        }
    }
    merged.truncate(MAX_FINDINGS);
    merged
}

/// The group and the site that gained most, whatever their verdicts; or else the largest group.
fn suspect(snapshot: &Snapshot) -> Option<Finding> {
    let groups = snapshot.groups().iter();
    let group = groups.max_by_key(|group| (gain(&group.judgement).max(0), group.bytes));
    let sites = || snapshot.heap.iter().flat_map(|heap| &heap.sites);
    let by_gain = |site: &&Site| gain(&site.judgement);
    let of_group = group.map_or(0, |group| gain(&group.judgement));
    let site = sites().max_by_key(by_gain).filter(|site| by_gain(site) > of_group / TRICKLE);
    let feeds = |site: &Site, group: &Group| {
        group.serves(site.sizes.first().map_or(site.bytes / site.count.max(1), |it| it.size))
    };
    // Counts are seconds apart, so the last may be older than a burst that the probes saw.
    let (group, site) = match group.zip(site) {
        Some((group, site)) if feeds(site, group) => (Some(group), Some(site)),
        Some((_, site)) if by_gain(&site) > of_group => (None, Some(site)),
        Some((group, _)) => (Some(group), None),
        None => (group, site),
    };
    (group.is_some() || site.is_some()).then(|| Finding {
        cause: match group {
            Some(group) if group.is_mapping() => FindingCause::Mappings,
            _ => FindingCause::Heap,
        },
        bytes_per_second: None,
        groups: group.into_iter().map(|group| group.key).collect(),
        sites: site.into_iter().map(|site| site.id).collect(),
        next: "its growth was not steady: find what made it take this much".into(),
    })
}
