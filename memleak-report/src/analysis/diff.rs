//! Two snapshots side by side.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::matching::{self, Identity, Match, Matcher};
use super::{footprint, groups, sizes};
use crate::model::{
    Comparison, ComparisonDiagnostic as Note, FrameRemapper, Judgement, Kind, Pattern, Restart,
    Site, Snapshot, Verdict, ViewKind,
};
use crate::units;

/// NEW's sites, each with its change from OLD, and those that only OLD has.
pub fn diff(old: &Snapshot, mut new: Snapshot) -> Result<Snapshot> {
    let names = |snapshot: &Snapshot| {
        snapshot.views().map(|(kind, _)| kind.name()).collect::<Vec<_>>().join(", ")
    };
    ensure!(
        new.views().any(|(kind, _)| old.view(kind).is_some())
            || old.census.is_some() && new.census.is_some(),
        "the snapshots have no view in common (OLD: {}; NEW: {}); record both with the same --mode",
        names(old),
        names(&new)
    );
    // Within one trace both count from the same attach, and their difference is what happened between.
    let one_trace = old.run_id == new.run_id && old.window.start == new.window.start;
    let scale = Some(new.window.seconds / old.window.seconds)
        .filter(|scale| !one_trace && scale.is_normal())
        .unwrap_or(1.0);
    let restart = restart(old, &new);
    let mut notes = describe(old, &new, scale, restart.as_ref());

    footprint::reconstruct(&mut new);
    if restart.is_none() && old.host == new.host && !one_trace {
        footprint::allow_for(old, &mut new);
    }

    match old.census.as_ref().zip(new.census.as_mut()) {
        Some((old, new)) => groups::diff(old, new),
        None => {
            new.census.iter_mut().flat_map(|it| &mut it.groups).for_each(|it| it.delta_bytes = None)
        }
    }

    let mut remapper = FrameRemapper::from(old);
    for kind in ViewKind::ALL {
        let (old_view, mut view) = match (old.view(kind), new.view_mut(kind).take()) {
            (Some(old_view), Some(view)) => (old_view, view),
            (None, None) => continue,
            _ => {
                notes.push(Note::ViewInOnlyOne(kind));
                continue;
            }
        };
        let mut matcher = Matcher::default();
        if !one_trace {
            matcher.add(old_view.sites.iter().map(Identity::of));
            matcher.add(view.sites.iter().map(Identity::of));
        }
        let old_sites = matching::merge(old_view.sites.clone(), &matcher);
        let of = |site: &Site| matcher.of(Identity::of(site));
        let mut unmatched: FxHashMap<Match, &Site> = old_sites.iter().map(|s| (of(s), s)).collect();

        let mut pairs: Vec<(Site, Option<&Site>)> = Vec::new();
        for site in matching::merge(std::mem::take(&mut view.sites), &matcher) {
            let before = unmatched.remove(&of(&site));
            pairs.push((site, before));
        }
        for before in old_sites.iter().filter(|s| s.bytes > 0 && unmatched.contains_key(&of(s))) {
            let mut site = remapper.empty_site(before, &mut new.frames, &mut new.modules);
            site.judgement.evidence = Some("only OLD has this site".into());
            pairs.push((site, Some(before)));
        }
        let mut changed: Vec<(f64, Site)> = pairs
            .into_iter()
            .map(|(mut site, before)| {
                (compare(&mut site, before, scale, old_view.sites_omitted), site)
            })
            .collect();
        changed.sort_by(|(a, a_site), (b, b_site)| {
            let suspect = |site: &Site, net: f64| site.judgement.is_finding() && net > 0.0;
            suspect(b_site, *b).cmp(&suspect(a_site, *a)).then(b.total_cmp(a))
        });
        view.sites = changed.into_iter().map(|(_, site)| site).collect();
        let between = new.window.seconds - if one_trace { old.window.seconds } else { 0.0 };
        view.sizes = sizes::between(old_view, &view, between, one_trace);
        notes.extend(matcher.notes(&view.sites, &new.frames));
        if old_view.sites_omitted > 0 || view.sites_omitted > 0 {
            notes.push(Note::SitesOmitted);
        }
        *new.view_mut(kind) = Some(view);
    }

    let own_notes = std::mem::take(&mut new.notes);
    let only_old = Vec::from_iter(old.notes.iter().filter(|it| !own_notes.contains(it)).cloned());
    new.add_notes(notes);
    new.notes.extend(own_notes);
    new.add_notes(only_old.into_iter().map(Note::OfOld));
    let traced_seconds = if one_trace {
        new.window.seconds.max(old.window.seconds)
    } else {
        new.window.seconds + old.window.seconds
    };
    let comparison = Comparison {
        snapshots: 2,
        traced_seconds,
        restarts: Vec::from_iter(restart),
        old_scale: Some(scale),
    };
    Ok(Snapshot { kind: Kind::Diff, comparison: Some(comparison), assessment: None, ..new })
}

/// Sets the site's deltas, and returns the change in its net bytes.
fn compare(site: &mut Site, before: Option<&Site>, scale: f64, omitted_before: u64) -> f64 {
    let nothing = Site::default();
    let old = before.unwrap_or(&nothing);
    let scale = if accumulates(old) { scale } else { 1.0 };
    let change = |old: f64, new: f64| new - (old * scale).round();
    site.delta_bytes = Some(change(old.bytes as f64, site.bytes as f64) as i64);
    site.judgement.delta_count = Some(change(old.count as f64, site.count as f64) as i64);
    let was = match before {
        Some(before) if site.bytes > 0 => Some(summary(&before.judgement)),
        None if omitted_before == 0 => Some("absent".into()),
        _ => None,
    };
    if let Some((evidence, was)) = site.judgement.evidence.as_mut().zip(was) {
        *evidence += &format!(" (in OLD: {was})");
    }
    let net = |site: &Site| site.judgement.net_bytes.map_or(site.bytes as f64, |net| net as f64);
    change(net(old), net(site))
}

/// Whether a longer window would have found more outstanding. A cache does fill the window until
/// it starts to free the blocks that were seen being allocated.
fn accumulates(site: &Site) -> bool {
    match site.judgement.pattern {
        Some(Pattern::Level) => false,
        Some(Pattern::Replacing) => {
            site.allocated_count.is_none_or(|allocated| allocated / 3 * 2 <= site.count)
        }
        _ => true,
    }
}

fn summary(judgement: &Judgement) -> String {
    match (judgement.verdict, judgement.bytes_per_second) {
        (Verdict::Growing, Some(rate)) => format!("growing by {}/s", units::bytes(rate)),
        (Verdict::Growing, None) => "growing".into(),
        (Verdict::Undecided, _) => "undecided".into(),
        (Verdict::Turnover, _) => "turnover".into(),
        (Verdict::Stable, _) => "stable".into(),
    }
}

fn restart(old: &Snapshot, new: &Snapshot) -> Option<Restart> {
    let (before, after) = (old.target.eldest()?, new.target.eldest()?);
    let same = old.boot_id == new.boot_id && before.is(after);
    (old.host == new.host && !same && after.started > old.window.start).then(|| Restart {
        at: after.started,
        pid: Some(after.pid),
        rebuilt: matching::is_rebuilt(&old.modules, &new.modules),
    })
}

fn describe(old: &Snapshot, new: &Snapshot, scale: f64, restart: Option<&Restart>) -> Vec<Note> {
    let is_later = old.host == new.host && old.window.end() > new.window.end();
    let notes = [
        Some(Note::Sides { old: old.into(), new: new.into() }),
        ((scale - 1.0).abs() > 0.02).then_some(Note::Scaled(scale)),
        is_later.then_some(Note::OldIsLater),
        restart.copied().map(Note::Restarted),
    ];
    notes.into_iter().flatten().collect()
}
