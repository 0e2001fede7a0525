//! Admitting stacks to the stack table.

use aya_ebpf::bindings::BPF_NOEXIST;
use memleak_common::stack::{Site, StackHash, StackId, View};

use crate::counters::count;
use crate::maps::{SITES, entry};

pub enum Admission {
    /// The table has the frames, or the stack has been counted as lost.
    Settled(StackId),
    /// The caller must store the frames.
    New(StackId),
}

#[inline(always)]
pub fn admit(hash: StackHash, depth: u32, truncated: bool, view: View) -> Admission {
    let id = StackId::new(hash.id, view);
    if let Some(site) = entry(&SITES, &id) {
        return Admission::Settled(if site.check == hash.check { id } else { lose(view) });
    }
    let truncated = truncated.into();
    let site = Site { check: hash.check, bytes: 0, peak_bytes: 0, depth, truncated };
    if SITES.insert(id, site, BPF_NOEXIST.into()).is_ok() {
        return Admission::New(id);
    }
    // Either the table is full, or another thread has just put the same stack there.
    match entry(&SITES, &id) {
        Some(site) if site.check == hash.check => Admission::Settled(id),
        _ => Admission::Settled(lose(view)),
    }
}

/// Counts a stack that could not be stored, and gives the site that stands in for it.
#[inline(always)]
pub fn lose(view: View) -> StackId {
    count(|c| &mut c.dropped[view as usize].stacks);
    StackId::lost(view)
}
