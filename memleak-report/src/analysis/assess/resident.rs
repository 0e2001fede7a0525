//! How much of a site's growth is resident memory, which alone leads to the memory limit.

use super::{climb, is_growing};
use crate::analysis::bounds::PAGE;
use crate::model::{Backing, Group, Site, Snapshot, ViewKind};

/// The part of a growing site's rate that is known to take up memory.
pub fn rate(kind: ViewKind, site: &Site, snapshot: &Snapshot) -> f64 {
    let rate = site.judgement.bytes_per_second.unwrap_or(0.0).max(0.0);
    let is_resident = match kind {
        ViewKind::Kernel => true,
        ViewKind::Heap => is_of_small_blocks(site),
        ViewKind::Faults => site.backing != Some(Backing::File),
        ViewKind::Mmap | ViewKind::Brk => false,
    };
    if is_resident {
        return rate;
    }
    // Large blocks and mappings take up memory only as they are touched.
    let touched = climb(snapshot).unwrap_or(0.0);
    let share = match site.resident_bytes {
        _ if site.backing == Some(Backing::Reserved) => 0.0,
        Some(resident) => resident as f64 / site.bytes.max(1) as f64,
        None => 1.0,
    };
    (rate * share).min(touched)
}

/// The same for a growing group. A mapping's `bytes` are resident ones.
pub fn group_rate(group: &Group, snapshot: &Snapshot) -> f64 {
    let rate = group.judgement.bytes_per_second.unwrap_or(0.0);
    let is_resident = group.is_mapping() || group.mean_size() <= PAGE;
    if is_resident { rate } else { rate.min(climb(snapshot).unwrap_or(0.0)) }
}

/// The most that a site can add to the footprint each second, with the allocator's overhead.
pub fn largest_rate(kind: ViewKind, site: &Site) -> f64 {
    let rate = site.judgement.rate().map_or(0.0, |[_, rate, high]| {
        if is_growing(&site.judgement) { high } else { rate }.max(0.0)
    });
    let blocks = site.count as f64 / site.bytes.max(1) as f64;
    if kind == ViewKind::Heap { rate * (1.0 + 24.0 * blocks) } else { rate }
}

fn is_of_small_blocks(site: &Site) -> bool {
    match site.sizes.first() {
        // A trend's site that the newest snapshot lacks has only its sizes.
        Some(commonest) if site.count == 0 => commonest.size as f64 <= PAGE,
        _ => site.bytes as f64 <= PAGE * site.count as f64,
    }
}

/// When resident memory that grows at `rate` reaches the limit. Never, once the target has exited.
pub fn time_to_limit(snapshot: &Snapshot, rate: f64) -> Option<f64> {
    let limit = snapshot.memory.as_ref()?.limit?;
    (rate > 0.0 && !snapshot.target_exited()).then(|| (limit.free_bytes as f64 / rate).round())
}

pub fn set_times_to_limit(snapshot: &mut Snapshot) {
    for kind in ViewKind::ALL {
        let Some(mut view) = snapshot.view_mut(kind).take() else { continue };
        for site in &mut view.sites {
            let rate = if is_growing(&site.judgement) { rate(kind, site, snapshot) } else { 0.0 };
            site.judgement.seconds_to_limit = time_to_limit(snapshot, rate);
        }
        *snapshot.view_mut(kind) = Some(view);
    }
}
