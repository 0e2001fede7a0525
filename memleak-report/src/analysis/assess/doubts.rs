//! What it takes to call a target clear, and how slow a leak could have been missed even so.

use super::{all_sites, is_growing};
use crate::analysis::footprint::MIN_GAIN;
use crate::analysis::groups;
use crate::model::{
    Census, Footprint, Judgement, Kind, Memory, Method, Pattern, Runtime, Snapshot, Verdict, View,
    ViewKind,
};
use crate::units;

/// Where a leak could be filling memory that the target already has, level memory means little
/// until it has been level for this long.
const LONG_SECONDS: f64 = 3600.0;
/// Before this, a small gain may be the start of a climb.
const SETTLED_SECONDS: f64 = 30.0;

/// The rate of the slowest leak that would have shown; or why nothing can be promised, and what
/// would decide it. Nothing in the snapshot is growing.
pub fn smallest_leak(snapshot: &Snapshot) -> Result<f64, String> {
    if snapshot.kind == Kind::Snapshot && snapshot.is_census() && snapshot.window.seconds == 0.0 {
        return Err("one count shows what fills the heap, not what grows; trace the process with \
                    memleak -p, or compare a later census with memleak diff"
            .into());
    }
    let no_figures = "the kernel's figures for the target's memory are missing";
    let memory = snapshot.memory.as_ref().ok_or(match snapshot.kernel {
        Some(_) => {
            "no site is shown to be growing, but the kernel's memory as a whole is not judged"
        }
        None => no_figures,
    })?;
    let footprint = memory.footprint.as_ref().ok_or(no_figures)?;
    let seconds = footprint.seconds.last().copied().unwrap_or(0.0);
    if !is_level(&footprint.judgement, seconds) {
        return Err(format!(
            "memory {}",
            footprint.judgement.evidence.as_deref().unwrap_or("moved")
        ));
    }
    let counted = snapshot.census.as_ref().filter(|census| covers_the_heap(census, memory));
    let is_exact =
        snapshot.heap.as_ref().is_some_and(|heap| heap.exact) && memory.runtime.is_none();
    if let Some(Census { live, timeline, .. }) = counted.filter(|_| !is_exact) {
        let counted_for =
            timeline.last().zip(timeline.first()).map_or(0.0, |(last, first)| last - first);
        if !is_level(live, counted_for) {
            let (size, longer) = (live.net_bytes.unwrap_or(0), units::seconds(seconds));
            let size = units::bytes(size as f64);
            return Err(format!(
                "memory is level, but the live blocks have moved by {size}; another {longer} may tell"
            ));
        }
        let of_heap = resolution(live, None) / counted_for;
        return Ok(of_heap.max(resolution(&footprint.judgement, memory.huge_page_bytes) / seconds));
    }
    let hidden = match hiding_place(snapshot, memory) {
        Some(why) if seconds < LONG_SECONDS => return Err(format!("memory is level, but {why}")),
        Some(_) => memory.end.footprint_bytes() as f64,
        None => 0.0,
    };
    let judgements = || all_sites(snapshot).map(|site| &site.judgement).filter(|it| !it.ignored);
    let suspects = judgements().filter(|judgement| is_suspect(judgement)).count() as u64;
    if suspects > 0 && hidden == 0.0 {
        let sites = if suspects == 1 { "site is" } else { "sites are" };
        return Err(format!(
            "memory is level, but {} {sites} undecided; another {} may tell",
            units::count(suspects),
            units::seconds(snapshot.window.seconds)
        ));
    }
    let of_sites = judgements().filter_map(|judgement| judgement.bytes_per_second_high);
    let of_sites = of_sites.filter(|_| hidden == 0.0).fold(0.0, f64::max);
    Ok(of_sites.max((hidden + resolution(&footprint.judgement, memory.huge_page_bytes)) / seconds))
}

/// A footprint that climbs while no group does may only be holding more garbage.
pub fn allow_for_garbage(snapshot: &mut Snapshot) {
    let garbage = snapshot.groups().iter().filter_map(|group| group.garbage_bytes);
    if let Some(garbage) = garbage.reduce(u64::saturating_add)
        && !snapshot.groups().iter().any(|group| is_growing(&group.judgement))
        && let Some(Memory { footprint: Some(footprint), .. }) = &mut snapshot.memory
    {
        groups::allow_for_garbage(&mut footprint.judgement, garbage.cast_signed());
    }
}

/// A JIT compiler takes some megabytes in its first minutes of work, in no group and at no site.
pub fn allow_for_warm_up(snapshot: &mut Snapshot) {
    const BYTES: i64 = 8 << 20;
    const SECONDS: f64 = 120.0;
    if snapshot.comparison.is_none()
        && snapshot.window.seconds < SECONDS
        && !snapshot.groups().iter().any(|group| is_growing(&group.judgement))
        && !all_sites(snapshot).any(|site| is_growing(&site.judgement))
        && let Some(memory) = &mut snapshot.memory
        && matches!(memory.runtime, Some(Runtime::Jvm | Runtime::V8))
        && let Some(Footprint { judgement, .. }) = &mut memory.footprint
        && judgement.verdict == Verdict::Growing
        && judgement.net_bytes < Some(BYTES)
    {
        let evidence =
            "a little higher, as is usual while a JIT compiler warms up; trace for longer";
        judgement.set_pattern(Pattern::Drifting, evidence.into());
    }
}

/// Whether a figure is stable, or has all but stopped: a heap that is in use goes on touching a new
/// page now and then for a long time.
pub fn is_level(judgement: &Judgement, seconds: f64) -> bool {
    let later = judgement.series[judgement.series.len() / 4..].iter().flatten();
    let gained = later.clone().last().zip(later.min()).map(|(last, lowest)| last - lowest);
    judgement.verdict == Verdict::Stable
        || seconds >= SETTLED_SECONDS
            && gained.is_some_and(|gained| (gained as f64) < MIN_GAIN / 2.0)
}

/// Whether a leak in the heap would have to show in the census's live blocks.
fn covers_the_heap(census: &Census, memory: &Memory) -> bool {
    let is_counted = |runtime: Runtime| census.heaps.iter().any(|heap| heap.name == runtime.name());
    !census.heaps.is_empty()
        && census.unread_bytes <= census.bytes / 50
        && memory.runtime.is_none_or(is_counted)
}

/// The most that a figure can gain and still be called level. That takes a quiet last quarter, in
/// which a gain shows only once it passes the swings, and a page.
pub fn resolution(judgement: &Judgement, page_bytes: Option<u64>) -> f64 {
    let series = &judgement.series;
    let (mut high, mut swing) = (i64::MIN, 0);
    for &bytes in series[series.len() / 4..].iter().flatten() {
        high = high.max(bytes);
        swing = high.abs_diff(bytes).max(swing);
    }
    MIN_GAIN.max(4.0 * swing.max(page_bytes.unwrap_or(0)) as f64)
}

fn is_suspect(judgement: &Judgement) -> bool {
    let holds = judgement.net_bytes_high.or(judgement.net_bytes).is_some_and(|net| net > 0);
    judgement.verdict == Verdict::Undecided
        && (judgement.pattern == Some(Pattern::Released)
            || holds && judgement.pattern != Some(Pattern::Drifting))
}

/// Why a leak could be filling free space unseen, and what would rule that out.
fn hiding_place(snapshot: &Snapshot, memory: &Memory) -> Option<String> {
    let wait = match snapshot.kind {
        Kind::Trend => "an hour of snapshots would decide it",
        _ => "an hour's trace would decide it",
    };
    let free = "a leak could be filling free space in the heap";
    Some(match snapshot.view(ViewKind::Heap) {
        _ if memory.runtime.is_some() => {
            format!("a leak could be filling free space in the runtime's own heap; {wait}")
        }
        Some(View { exact: true, .. }) => return None,
        Some(View { method: Method::EveryCall, .. }) => {
            format!("some calls were missed, so {free}; {wait}")
        }
        Some(heap) => {
            let cost = heap.cost.and_then(|cost| cost.every_call_overhead);
            let exact = cost.map_or("so would --exact".into(), |cost| {
                format!("tracing every call (--exact) would cost about {}", units::percent(cost))
            });
            let seen = units::percent(heap.coverage);
            format!("{seen} of calls were seen, so {free}; {wait}, and {exact}")
        }
        None => format!("the heap was not traced, so {free}; {wait}"),
    })
}
