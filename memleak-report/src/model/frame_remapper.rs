//! Moves sites from one snapshot into another, whose frames and modules are numbered differently.

use rustc_hash::FxHashMap;

use super::{Frame, Module, Site, Snapshot};

pub struct FrameRemapper<'a> {
    from: &'a Snapshot,
    /// Where the frames that were already copied went.
    copied: FxHashMap<usize, usize>,
}

impl<'a> FrameRemapper<'a> {
    pub fn from(snapshot: &'a Snapshot) -> Self {
        Self { from: snapshot, copied: FxHashMap::default() }
    }

    /// A site that holds nothing, with the name and the stack that `site` has in the first snapshot.
    /// Every call must be given the same `frames` and `modules`.
    pub fn empty_site(
        &mut self,
        site: &Site,
        frames: &mut Vec<Frame>,
        modules: &mut Vec<Module>,
    ) -> Site {
        let mut copy = |index: usize| {
            let mut frame = self.from.frames[index].clone();
            frame.module = frame.module.map(|module| {
                let module = &self.from.modules[module];
                modules.iter().position(|known| known == module).unwrap_or_else(|| {
                    modules.push(module.clone());
                    modules.len() - 1
                })
            });
            frames.push(frame);
            frames.len() - 1
        };
        Site {
            id: site.id,
            key: site.key,
            stack: (site.stack.iter())
                .map(|&index| *self.copied.entry(index).or_insert_with(|| copy(index)))
                .collect(),
            truncated: site.truncated,
            backing: site.backing,
            ..Site::default()
        }
    }
}
