//! The verdict on the target as a whole, from its sites and from the kernel's figures.

mod advice;
mod doubts;
mod findings;
mod resident;
mod runtimes;
mod sites;
#[cfg(test)]
mod tests;

pub(super) use self::doubts::{is_level, resolution};
use super::footprint;
use crate::model::{
    Assessment, Finding, Judgement, Memory, Site, Snapshot, TargetVerdict, Verdict, View, ViewKind,
};
use crate::units;

/// Ignored sites explain the footprint's growth if they come to this share of it. The two rates
/// are fitted apart, and seldom agree more closely.
const EXPLAINED: f64 = 0.75;
/// Small blocks take this much more memory than their size, in headers.
const WITH_OVERHEAD: f64 = 1.3;

/// Sets the snapshot's assessment, once its sites have been judged and marked as ignored. Growth
/// that is slower than `min_rate` is not a finding.
pub fn assess(snapshot: &mut Snapshot, min_rate: f64) {
    footprint::reconstruct(snapshot);
    doubts::allow_for_garbage(snapshot);
    sites::square_with_kernel(snapshot);
    doubts::allow_for_warm_up(snapshot);
    resident::set_times_to_limit(snapshot);

    findings::link_sites(snapshot);

    let mut findings = find(snapshot);
    findings.retain(|finding| finding.bytes_per_second.is_none_or(|rate| rate >= min_rate));
    sites::ignore_slower(snapshot, min_rate);

    let judgements = all_sites(snapshot).map(|site| &site.judgement);
    let grows = judgements.chain(snapshot.groups().iter().map(|it| &it.judgement)).any(is_growing);
    let assessment = if grows || climb(snapshot).is_some() {
        let ignored = findings.iter().all(|finding| finding.bytes_per_second.is_none());
        Assessment { ignored, ..growth(snapshot) }
    } else {
        match doubts::smallest_leak(snapshot) {
            Ok(rate) => Assessment {
                verdict: TargetVerdict::Clear,
                smallest_leak_per_second: Some(rate.ceil()),
                evidence: "no site is growing, and memory is level".into(),
                ..Assessment::default()
            },
            Err(evidence) => Assessment { evidence, ..Assessment::default() },
        }
    };
    snapshot.assessment = Some(Assessment { findings, ..assessment });
    super::culprit::add_kill(snapshot);
}

/// The findings that are not ignored, the fastest first.
fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let clusters = findings::clusters(snapshot);
    let (ignored, clusters): (Vec<_>, Vec<_>) = clusters.iter().partition(|it| it.is_ignored());
    let mut findings: Vec<_> = clusters.iter().map(|cluster| cluster.finding(snapshot)).collect();
    findings.extend(findings::retention(snapshot));

    let known = fastest_view(snapshot, |kind, site| {
        site.judgement.ignored.then(|| resident::largest_rate(kind, site))
    });
    let known = known.max(ignored.iter().map(|cluster| cluster.rate * WITH_OVERHEAD).sum());
    let found: f64 = findings.iter().filter_map(|finding| finding.bytes_per_second).sum();
    if let Some(rate) = climb(snapshot)
        && known < EXPLAINED * rate
        && found * WITH_OVERHEAD < (rate - known) / 2.0
    {
        findings.push(findings::remainder(snapshot, rate - known - found));
    }
    findings.sort_by(|a, b| {
        b.bytes_per_second.unwrap_or(0.0).total_cmp(&a.bytes_per_second.unwrap_or(0.0))
    });
    runtimes::merge(snapshot, findings)
}

fn growth(snapshot: &Snapshot) -> Assessment {
    let growing = all_sites(snapshot).filter(|site| is_growing(&site.judgement)).count();
    let groups = snapshot.groups().iter().filter(|group| is_growing(&group.judgement));
    let of_groups = groups.clone().map(|group| resident::group_rate(group, snapshot)).sum::<f64>();
    let climb = climb(snapshot);
    let of_sites = fastest_view(snapshot, |kind, site| {
        is_growing(&site.judgement).then(|| resident::rate(kind, site, snapshot))
    });
    // A leak that fills free space outruns the footprint, but an estimate must not.
    let exact = snapshot.views().all(|(_, view)| view.exact);
    let of_sites = if exact || climb.is_none() && of_groups == 0.0 {
        of_sites
    } else {
        of_sites.min(climb.unwrap_or(0.0))
    };
    let explained = of_sites.max(of_groups);
    let resident = climb.unwrap_or(0.0).max(explained);
    let rate = if resident > 0.0 {
        resident
    } else {
        fastest_view(snapshot, |_, site| {
            site.judgement.bytes_per_second.filter(|_| is_growing(&site.judgement))
        })
        .max(groups.clone().filter_map(|group| group.judgement.bytes_per_second).sum())
    };
    let sites = match (growing, groups.count()) {
        (1, _) => "1 site is growing".into(),
        (0, 1) => "1 group is growing".into(),
        (0, groups) => format!("{} groups are growing", units::count(groups as u64)),
        (sites, _) => format!("{} sites are growing", units::count(sites as u64)),
    };
    let gained = footprint(snapshot).and_then(|footprint| footprint.evidence.as_deref());
    let evidence = match gained.filter(|_| climb.is_some()) {
        Some(gained) if growing == 0 && of_groups == 0.0 => {
            format!("memory {gained}, and no site explains it")
        }
        Some(gained) if explained < resident / 2.0 => {
            format!("memory {gained}, and {sites}, which explains under half of that")
        }
        Some(gained) => format!("memory {gained}, and {sites}"),
        None if resident > 0.0 => sites,
        None => format!("{sites}, in memory that is not resident so far"),
    };
    Assessment {
        verdict: TargetVerdict::Growing,
        bytes_per_second: Some(rate),
        seconds_to_limit: resident::time_to_limit(snapshot, resident),
        evidence,
        ..Assessment::default()
    }
}

fn is_growing(judgement: &Judgement) -> bool {
    judgement.verdict == Verdict::Growing
}

fn footprint(snapshot: &Snapshot) -> Option<&Judgement> {
    let Memory { footprint, .. } = snapshot.memory.as_ref()?;
    footprint.as_ref().map(|footprint| &footprint.judgement)
}

/// The rate of the footprint, if it is growing.
fn climb(snapshot: &Snapshot) -> Option<f64> {
    footprint(snapshot).filter(|footprint| is_growing(footprint))?.bytes_per_second
}

fn all_sites(snapshot: &Snapshot) -> impl Iterator<Item = &Site> {
    snapshot.views().flat_map(|(_, view)| &view.sites)
}

/// The largest sum of `rate` over the sites of one view. Views overlap, so they cannot be added.
fn fastest_view(snapshot: &Snapshot, rate: impl Fn(ViewKind, &Site) -> Option<f64>) -> f64 {
    let sum = |(kind, view): (_, &View)| view.sites.iter().filter_map(|s| rate(kind, s)).sum();
    snapshot.views().map(sum).fold(0.0, f64::max)
}
