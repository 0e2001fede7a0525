//! The verdict on the target as a whole, from its sites and from the kernel's figures.

mod doubts;
mod resident;
mod sites;
#[cfg(test)]
mod tests;

use super::footprint;
use crate::model::{
    Assessment, Judgement, Memory, Site, Snapshot, TargetVerdict, Verdict, View, ViewKind,
};
use crate::units;

/// Ignored sites explain the footprint's growth if they come to this share of it. The two rates
/// are fitted apart, and seldom agree more closely.
const EXPLAINED: f64 = 0.75;

/// Sets the snapshot's assessment, once its sites have been judged and marked as ignored. Growth
/// that is slower than `min_rate` is not a finding.
pub fn assess(snapshot: &mut Snapshot, min_rate: f64) {
    footprint::reconstruct(snapshot);
    sites::square_with_kernel(snapshot);
    resident::set_times_to_limit(snapshot);

    let climb = climb(snapshot);
    let known = fastest_view(snapshot, |kind, site| {
        site.judgement.ignored.then(|| resident::largest_rate(kind, site))
    });
    let unexplained =
        climb.is_some_and(|rate| known < EXPLAINED * rate && rate - known >= min_rate);
    sites::ignore_slower(snapshot, min_rate);

    let growing = all_sites(snapshot).filter(|site| is_growing(&site.judgement)).count();
    snapshot.assessment = Some(if growing > 0 || climb.is_some() {
        let ignored = !unexplained && !all_sites(snapshot).any(|site| site.judgement.is_finding());
        Assessment { ignored, ..growth(snapshot, growing) }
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
    });
}

fn growth(snapshot: &Snapshot, growing: usize) -> Assessment {
    let climb = climb(snapshot);
    let of_sites = fastest_view(snapshot, |kind, site| {
        is_growing(&site.judgement).then(|| resident::rate(kind, site, snapshot))
    });
    // A leak that fills free space outruns the footprint, but an estimate must not.
    let exact = snapshot.views().all(|(_, view)| view.exact);
    let resident = climb.map_or(of_sites, |rate| if exact { rate.max(of_sites) } else { rate });
    let rate = if resident > 0.0 {
        resident
    } else {
        fastest_view(snapshot, |_, site| {
            site.judgement.bytes_per_second.filter(|_| is_growing(&site.judgement))
        })
    };
    let sites = match growing {
        1 => "1 site is growing".into(),
        _ => format!("{} sites are growing", units::count(growing as u64)),
    };
    let gained = footprint(snapshot).and_then(|footprint| footprint.evidence.as_deref());
    let evidence = match gained.filter(|_| climb.is_some()) {
        Some(gained) if growing == 0 => format!("memory {gained}, and no site explains it"),
        Some(gained) if of_sites < resident / 2.0 => {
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
