//! Verdicts on sites that only the rest of the snapshot can overturn.

use super::{climb, is_growing};
use crate::analysis::footprint::MIN_GAIN;
use crate::analysis::reconcile::{adds_an_arena, takes_fresh_memory};
use crate::analysis::{rank, verdict};
use crate::model::{Frame, Kind, Pattern, Runtime, Site, Snapshot, Verdict, ViewKind};

pub fn square_with_kernel(snapshot: &mut Snapshot) {
    for kind in ViewKind::ALL {
        let sites = snapshot.view(kind).into_iter().flat_map(|view| &view.sites);
        let unexplained = if kind == ViewKind::Heap { unexplained_bytes(snapshot) } else { None };
        let doubts: Vec<_> = (sites.enumerate())
            .filter_map(|(place, site)| Some((place, doubt(snapshot, kind, site, unexplained)?)))
            .collect();
        let (keeps_order, exited) = (snapshot.kind == Kind::Diff, snapshot.target_exited());
        let Some(view) = snapshot.view_mut(kind) else { continue };
        for &(place, (pattern, evidence)) in &doubts {
            view.sites[place].judgement.set_pattern(pattern, evidence.into());
        }
        if !doubts.is_empty() && !keeps_order {
            rank(view);
        }
        // Stored snapshots may say this even of a target that has exited.
        let evidence = view.sites.iter_mut().filter_map(|site| site.judgement.evidence.as_mut());
        for text in evidence.filter(|_| exited) {
            *text = text.replace(" and is still rising", "");
        }
    }
}

fn doubt(
    snapshot: &Snapshot,
    kind: ViewKind,
    site: &Site,
    unexplained: Option<f64>,
) -> Option<(Pattern, &'static str)> {
    let judgement = &site.judgement;
    match judgement.verdict {
        Verdict::Growing if judgement.rate().is_none_or(|[low, ..]| low <= 0.0) => {
            Some((Pattern::Drifting, "higher, but within its own swings; trace for longer"))
        }
        Verdict::Growing if is_warm_up(snapshot, site) => {
            Some((Pattern::Drifting, "a little higher, as is usual while a JIT compiler warms up"))
        }
        Verdict::Growing if kind == ViewKind::Heap && adds_an_arena(snapshot, site) => {
            Some((Pattern::Arena, verdict::ARENA))
        }
        Verdict::Growing if takes_fresh_memory(snapshot, kind, site) => {
            (!grows_in_heap(snapshot, site)).then_some((Pattern::Arena, verdict::ARENA))
        }
        // Bursts see few of the frees, and so cannot tell that every block of a site dies.
        Verdict::Stable | Verdict::Turnover => (site.bytes_high? as f64 >= unexplained? / 4.0)
            .then_some((Pattern::Unproven, verdict::UNPROVEN)),
        _ => None,
    }
}

/// A runtime that compiles as it goes keeps a little for each method, from many sites, for hours.
fn is_warm_up(snapshot: &Snapshot, site: &Site) -> bool {
    let module = site.stack.first().and_then(|&frame| snapshot.frames.get(frame)?.module);
    let runtime = module.and_then(|it| Runtime::of_module(&snapshot.modules.get(it)?.path));
    matches!(runtime, Some(Runtime::Jvm | Runtime::V8))
        && site.judgement.net_bytes.is_some_and(|net| (net as f64) < MIN_GAIN)
}

/// What the footprint gained, if it is growing and the heap's sites do not explain that.
fn unexplained_bytes(snapshot: &Snapshot) -> Option<f64> {
    let sites = snapshot.heap.iter().flat_map(|heap| &heap.sites);
    let growing = sites.map(|site| &site.judgement).filter(|judgement| is_growing(judgement));
    let explained: f64 = growing.filter_map(|judgement| judgement.bytes_per_second).sum();
    let rate = climb(snapshot).filter(|&rate| explained < rate / 2.0)?;
    Some(rate * snapshot.comparison.as_ref().map_or(snapshot.window.seconds, |c| c.traced_seconds))
}

/// Whether the heap view shows the callers of a site of another view to be growing too.
pub fn grows_in_heap(snapshot: &Snapshot, site: &Site) -> bool {
    let functions = |site: &Site| -> Vec<_> {
        let frames = site.stack.iter().filter_map(|&index| snapshot.frames.get(index));
        let name = |frame: &Frame| (frame.module, frame.function.clone().ok_or(frame.offset));
        frames.map(name).collect()
    };
    let (callers, heap) = (functions(site), snapshot.heap.iter().flat_map(|heap| &heap.sites));
    heap.filter(|other| is_growing(&other.judgement) && !other.stack.is_empty())
        .any(|other| callers.ends_with(&functions(other)))
}

pub fn ignore_slower(snapshot: &mut Snapshot, min_rate: f64) {
    for kind in ViewKind::ALL {
        for site in snapshot.view_mut(kind).iter_mut().flat_map(|view| &mut view.sites) {
            let judgement = &mut site.judgement;
            if judgement.is_finding() && judgement.bytes_per_second < Some(min_rate) {
                judgement.ignored = true;
                judgement.evidence.get_or_insert_default().push_str("; slower than --min-rate");
            }
        }
    }
}
