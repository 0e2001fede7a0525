//! The lists of executable mappings that the unwinder searches. A list is never changed, so a walk
//! sees all of one or all of the next; processes with the same mappings share one.

use std::sync::Arc;

use anyhow::{Context, Result};
use memleak_common::process::{ListKey, Mapping};
use memleak_common::stack::Frame;
use rustc_hash::FxHashMap;

use super::kernel::Kernel;

pub struct Layout {
    pub id: u32,
    pub mappings: Arc<[Mapping]>,
}

impl Layout {
    pub fn frame_at(&self, address: u64) -> Option<Frame> {
        let mapping =
            self.mappings.iter().find(|mapping| (mapping.start..mapping.end).contains(&address))?;
        Some(Frame::new(mapping.module, address.wrapping_sub(mapping.bias)))
    }

    pub fn address_of(&self, frame: Frame) -> Option<u64> {
        let mut own = self.mappings.iter().filter(|mapping| mapping.module == frame.module());
        own.find_map(|mapping| {
            let address = frame.offset().wrapping_add(mapping.bias);
            (mapping.start..mapping.end).contains(&address).then_some(address)
        })
    }
}

pub struct Layouts {
    kernel: Arc<Kernel>,
    /// With whether the last sweep found the layout unused.
    known: FxHashMap<Arc<[Mapping]>, (Arc<Layout>, bool)>,
    last_id: u32,
}

impl Layouts {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self { kernel, known: FxHashMap::default(), last_id: 0 }
    }

    pub fn publish(&mut self, mappings: Vec<Mapping>) -> Result<Arc<Layout>> {
        if let Some((layout, _)) = self.known.get(&*mappings) {
            return Ok(layout.clone());
        }
        self.last_id += 1;
        let layout = Arc::new(Layout { id: self.last_id, mappings: mappings.into() });
        self.known.insert(layout.mappings.clone(), (layout.clone(), false));
        for (index, mapping) in (0..).zip(&*layout.mappings) {
            let key = ListKey { list: layout.id, index };
            self.kernel
                .mappings
                .insert(&key, mapping)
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
                for index in 0..layout.mappings.len() as u32 {
                    let _ = self.kernel.mappings.remove(&ListKey { list: layout.id, index });
                }
            }
            !expired
        });
    }
}
