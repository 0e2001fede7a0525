//! The lists of executable mappings that the unwinder searches. A list is never changed, so a walk
//! sees all of one or all of the next; processes with the same mappings share one.

use std::sync::Arc;

use anyhow::{Context, Result};
use memleak_common::process::{ListKey, Mapping};
use memleak_common::stack::Frame;
use rustc_hash::FxHashMap;

use crate::bpf::BpfMaps;

/// The unwinder tries them one by one.
const MAX_UNLOADED: usize = 32;

pub struct Layout {
    pub id: u32,
    pub mappings: Vec<Mapping>,
    /// Libraries that were mapped earlier, the latest first. A plugin that comes back to the same
    /// address is then known at once.
    pub unloaded: Vec<Mapping>,
}

impl Layout {
    /// What is at `address`, and what has been.
    pub fn frames_at(&self, address: u64) -> impl Iterator<Item = Frame> {
        let all = self.mappings.iter().chain(&self.unloaded);
        all.filter(move |mapping| (mapping.start..mapping.end).contains(&address))
            .map(move |mapping| Frame::new(mapping.module, address.wrapping_sub(mapping.bias)))
    }

    /// Whether it has code that `earlier` knew nothing of.
    pub fn adds_to(&self, earlier: &Self) -> bool {
        missing(&self.mappings, &earlier.mappings).any(|new| !earlier.unloaded.contains(new))
    }

    /// How many mappings have come or gone since `earlier`.
    pub fn changes_since(&self, earlier: &Self) -> usize {
        missing(&self.mappings, &earlier.mappings).count()
            + missing(&earlier.mappings, &self.mappings).count()
    }

    /// The list for the kernel. Two files with one mark cannot be told apart by it, so both get a
    /// mark that matches neither.
    fn entries(&self) -> impl Iterator<Item = Mapping> {
        let all = || self.mappings.iter().chain(&self.unloaded);
        all().map(move |mapping| {
            let is_double = |other: &Mapping| {
                (other.mark_address, other.mark) == (mapping.mark_address, mapping.mark)
                    && other.module != mapping.module
            };
            let is_shared = !self.unloaded.is_empty() && all().any(is_double);
            Mapping { mark: if is_shared { !mapping.mark } else { mapping.mark }, ..*mapping }
        })
    }
}

/// Those of `some` that are not in `sorted`.
fn missing<'a>(some: &'a [Mapping], sorted: &[Mapping]) -> impl Iterator<Item = &'a Mapping> {
    some.iter().filter(|&mapping| {
        let index = sorted.binary_search_by_key(&mapping.start, |other| other.start);
        !index.is_ok_and(|index| sorted[index] == *mapping)
    })
}

pub struct Layouts {
    maps: Arc<BpfMaps>,
    /// By their two lists, and with whether the last sweep found the layout unused.
    known: FxHashMap<[Vec<Mapping>; 2], (Arc<Layout>, bool)>,
    last_id: u32,
}

impl Layouts {
    pub fn new(maps: Arc<BpfMaps>) -> Self {
        Self { maps, known: FxHashMap::default(), last_id: 0 }
    }

    /// `earlier` is the process's last layout.
    pub fn publish(
        &mut self,
        mappings: Vec<Mapping>,
        earlier: Option<&Layout>,
    ) -> Result<Arc<Layout>> {
        let lists = earlier.into_iter().flat_map(|layout| [&layout.mappings, &layout.unloaded]);
        let gone = lists.flat_map(|list| missing(list, &mappings));
        let unloaded =
            gone.filter(|gone| gone.mark_address != 0).take(MAX_UNLOADED).copied().collect();
        let lists = [mappings, unloaded];
        if let Some((layout, _)) = self.known.get(&lists) {
            return Ok(layout.clone());
        }
        self.last_id += 1;
        let [mappings, unloaded] = lists.clone();
        let layout = Arc::new(Layout { id: self.last_id, mappings, unloaded });
        self.known.insert(lists, (layout.clone(), false));
        for (index, mapping) in (0..).zip(layout.entries()) {
            let key = ListKey { list: layout.id, index };
            self.maps
                .mappings
                .insert(&key, &mapping)
                .context("there are too many executable mappings")?;
        }
        Ok(layout)
    }

    /// Removes what two sweeps in a row found unused; until then a walk or a new child may need it.
    pub fn sweep(&mut self) {
        self.known.retain(|_, (layout, was_unused)| {
            let unused = Arc::strong_count(layout) == 1;
            let expired = std::mem::replace(was_unused, unused) && unused;
            if expired {
                for index in 0..(layout.mappings.len() + layout.unloaded.len()) as u32 {
                    let _ = self.maps.mappings.remove(&ListKey { list: layout.id, index });
                }
            }
            !expired
        });
    }
}
