//! What the hunts for blocks and for objects share: a record's owner, its age and its memory.

use memleak_common::accounting::{Block, BlockKey};
use memleak_common::control::Weight;
use memleak_common::process::AddressSpaceId;
use memleak_process::clock::monotonic_now;
use memleak_process::memory::LiveMemory;
use memleak_report::analysis::hunt::Recorded;
use rustc_hash::FxHashMap;

use super::Tracer;

/// The running processes, as of the last tick.
#[derive(Default)]
pub struct Owners {
    pids: FxHashMap<AddressSpaceId, u32>,
    /// Kept, since opening one reads all of its page tables.
    memories: FxHashMap<u32, (AddressSpaceId, Option<LiveMemory>)>,
    /// The time of the attach, in seconds of the monotonic clock.
    attached: f64,
}

impl Owners {
    /// `seconds` is the time since the attach.
    pub fn refresh(&mut self, tracer: &Tracer, seconds: f64) {
        self.attached = monotonic_now() as f64 / 1e9 - seconds;
        self.pids = tracer.running().iter().map(|&(pid, space_id)| (space_id, pid)).collect();
        self.memories.retain(|pid, (space_id, _)| self.pids.get(space_id) == Some(pid));
    }

    pub fn pid(&self, space_id: AddressSpaceId) -> Option<u32> {
        self.pids.get(&space_id).copied()
    }

    /// Its regions may be out of date, so it is for recent reads only.
    pub fn memory(&mut self, pid: u32) -> Option<&LiveMemory> {
        if !self.memories.contains_key(&pid) {
            let (&space_id, _) = self.pids.iter().find(|&(_, &it)| it == pid)?;
            self.memories.insert(pid, (space_id, LiveMemory::open(pid).ok()));
        }
        self.memories[&pid].1.as_ref()
    }

    /// `None` if its process has ended.
    pub fn recorded(&self, key: &BlockKey, block: &Block) -> Option<Recorded> {
        Some(Recorded {
            pid: self.pid(key.space_id)?,
            address: key.address,
            size: block.size,
            stamp: block.born,
            born: block.born as f64 / 1e9 - self.attached,
            stack: block.stack,
            class: block.class,
            weight: f64::from(block.weight.0) / f64::from(Weight::ONE.0),
        })
    }
}
