//! Sets what was traced against what the kernel says, and tells where the growth went.

mod requester;
mod sentence;
#[cfg(test)]
mod tests;

use self::requester::Requester;
pub use self::requester::{adds_an_arena, takes_fresh_memory};
use crate::model::{Backing, Cause, Growth, Memory, Site, Snapshot, Usage, Verdict, View};

/// What a block takes beyond its requested size: a header and rounding, or the next size class.
const OVERHEAD_PER_BLOCK: f64 = 24.0;
const OVERHEAD_SHARE: f64 = 0.25;

/// Fills in `growth` and `explanation`, once the sites have been judged.
pub fn explain(snapshot: &mut Snapshot) {
    let Some(memory) = &snapshot.memory else { return };
    let evidence = Evidence::of(snapshot, memory);
    let growth = apportion(snapshot, memory, &evidence);
    let explanation = sentence::compose(snapshot, memory, &growth, &evidence);
    if let Some(memory) = &mut snapshot.memory {
        (memory.growth, memory.explanation) = (Some(growth), Some(explanation));
    }
}

/// Net bytes that the views saw. Mapped memory whose residency is not known counts in full.
#[derive(Debug, Default)]
struct Evidence {
    /// Heap blocks. Of a rough estimate only the low bound is here.
    live: f64,
    /// How much more the heap's blocks may be.
    doubt: f64,
    blocks: f64,
    /// The part of `live` that holds a runtime's objects.
    live_in_runtime: f64,
    /// What an interpreter's growing groups have gained, by the census.
    counted_in_runtime: f64,
    /// How far the heap has fallen from its peak.
    fallen: f64,
    mapped_by_allocator: f64,
    mapped_by_runtime: f64,
    mapped_directly: f64,
    touched_by_runtime: f64,
}

impl Evidence {
    fn of(snapshot: &Snapshot, memory: &Memory) -> Self {
        let mut evidence = Self::default();
        let requester = |site| Requester::of(snapshot, site, memory.runtime);
        for site in anonymous(&snapshot.heap) {
            let share = firm_share(site);
            let live = net(site) * share;
            evidence.live += live;
            evidence.doubt +=
                site.bytes_high.map_or(0.0, |high| high as f64 - site.bytes as f64 * share);
            evidence.blocks += site.count as f64 * live.max(0.0) / site.bytes.max(1) as f64;
            evidence.fallen += site.peak_bytes.unwrap_or(0).saturating_sub(site.bytes) as f64;
            if requester::mallocs_for_runtime(snapshot, site) {
                evidence.live_in_runtime += live;
            }
        }
        let groups = snapshot.census.iter().flat_map(|census| &census.groups);
        let growing =
            groups.filter(|it| it.is_in_interpreter() && it.judgement.verdict == Verdict::Growing);
        evidence.counted_in_runtime =
            growing.filter_map(|it| it.judgement.net_bytes).map(|it| it as f64).sum();
        // Mapping calls may have been traced for only a part of the window.
        let seen =
            snapshot.mmap.as_ref().map(|view| view.coverage).filter(|&it| it > 0.0).unwrap_or(1.0);
        for site in anonymous(&snapshot.mmap).chain(anonymous(&snapshot.brk)) {
            *match requester(site) {
                Requester::Allocator => &mut evidence.mapped_by_allocator,
                Requester::Runtime => &mut evidence.mapped_by_runtime,
                Requester::Program => &mut evidence.mapped_directly,
            } += site.resident_bytes.map_or(net(site), |resident| net(site).min(resident as f64))
                / seen;
        }
        let by_runtime =
            anonymous(&snapshot.faults).filter(|&site| requester(site) == Requester::Runtime);
        evidence.touched_by_runtime = by_runtime.map(net).sum();
        evidence
    }

    /// What the live blocks may take beyond their sizes.
    fn overhead(&self) -> f64 {
        self.blocks * OVERHEAD_PER_BLOCK + self.live.max(0.0) * OVERHEAD_SHARE
    }
}

fn anonymous(view: &Option<View>) -> impl Iterator<Item = &Site> {
    let sites = view.iter().flat_map(|view| &view.sites);
    sites.filter(|site| site.backing.is_none_or(|backing| backing == Backing::Anonymous))
}

fn net(site: &Site) -> f64 {
    site.judgement.net_bytes.map_or(site.bytes as f64, |net| net as f64)
}

/// Bursts miss frees, so an estimate may be of blocks that are long gone.
fn firm_share(site: &Site) -> f64 {
    match site.bytes_low {
        Some(low) if low < site.bytes / 2 && site.judgement.verdict != Verdict::Growing => {
            low as f64 / site.bytes as f64
        }
        _ => 1.0,
    }
}

fn change(memory: &Memory, of: fn(&Usage) -> u64) -> i64 {
    of(&memory.end).wrapping_sub(of(&memory.start)).cast_signed()
}

/// Hands out the growth of anonymous memory, to the firmest evidence first.
fn apportion(snapshot: &Snapshot, memory: &Memory, evidence: &Evidence) -> Growth {
    let grown = change(memory, |usage| usage.anonymous_bytes.saturating_add(usage.swap_bytes));
    let mut left = grown.max(0).cast_unsigned();
    let mut take = |bytes: f64| {
        let taken = (bytes as u64).min(left);
        left -= taken;
        taken
    };
    let heap = snapshot.heap.is_some();
    let mappings = snapshot.mmap.is_some() || snapshot.brk.is_some();

    let traced_objects = evidence.live_in_runtime.min(evidence.live).max(0.0);
    let objects = take(traced_objects.max(evidence.counted_in_runtime));
    let live = take(evidence.live - traced_objects);
    let held = evidence.mapped_by_allocator - (live + objects) as f64;
    let retained = take(held.max(evidence.fallen));
    let runtime = objects + take(evidence.mapped_by_runtime);
    let direct = take(evidence.mapped_directly);
    let retained = retained + take(evidence.overhead() - retained as f64);
    // The runtime also touches what it gets from the allocator.
    let runtime = runtime + take(evidence.touched_by_runtime - (live + retained + runtime) as f64);

    // What the allocator holds beyond the live blocks is retention only if those are known.
    let known = heap && evidence.doubt <= retained as f64 / 2.0;
    let overhead = if heap { retained.min(evidence.overhead() as u64) } else { 0 };
    let (retained, allocator) = if known { (retained, 0) } else { (overhead, retained - overhead) };

    let gained =
        |bytes: u64, released: Option<u64>| Some(bytes.wrapping_sub(released?).cast_signed());
    let mapped = |view: &Option<View>, released| gained(view.as_ref()?.bytes, released);
    let touched = snapshot.faults.as_ref().and_then(|_| {
        gained(
            anonymous(&snapshot.faults).map(|site| site.bytes).sum(),
            memory.released.faults_bytes,
        )
    });
    let mut growth = Growth {
        anonymous_bytes: grown,
        touched_bytes: touched,
        virtual_bytes: change(memory, |usage| usage.virtual_bytes),
        mapped_bytes: mapped(&snapshot.mmap, memory.released.mmap_bytes)
            .zip(mapped(&snapshot.brk, memory.released.brk_bytes))
            .map(|(mmap, brk)| mmap.saturating_add(brk)),
        cause: None,
        live_heap_bytes: heap.then_some(live),
        retained_bytes: heap.then_some(retained),
        allocator_bytes: (mappings || allocator > 0).then_some(allocator),
        runtime_bytes: (memory.runtime.is_some() || runtime > 0).then_some(runtime),
        direct_bytes: mappings.then_some(direct),
        unexplained_bytes: left,
    };
    // A block's overhead is retained, but it is the live blocks that it grows with.
    let weight = |&(cause, bytes): &(Cause, u64)| match cause {
        Cause::LiveHeap if live >= objects => bytes + overhead,
        Cause::Runtime if live < objects => bytes + overhead,
        Cause::Retained => bytes - overhead,
        _ => bytes,
    };
    growth.cause = parts(&growth).max_by_key(weight).map(|(cause, _)| cause);
    growth
}

/// The parts that are not empty.
fn parts(growth: &Growth) -> impl Iterator<Item = (Cause, u64)> {
    [
        (Cause::LiveHeap, growth.live_heap_bytes),
        (Cause::Retained, growth.retained_bytes),
        (Cause::Allocator, growth.allocator_bytes),
        (Cause::Runtime, growth.runtime_bytes),
        (Cause::Direct, growth.direct_bytes),
        (Cause::Unexplained, Some(growth.unexplained_bytes)),
    ]
    .into_iter()
    .filter_map(|(cause, bytes)| Some((cause, bytes.filter(|&bytes| bytes > 0)?)))
}
