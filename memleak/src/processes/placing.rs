//! Finding the module of an address that was in no known code when a stack was walked.

use std::sync::Arc;

use memleak_common::stack::Frame;

use super::manager::ProcessManager;
use crate::attach::Layout;

/// The layouts of the traced processes at one moment, each with whether a library may have come and
/// gone unseen.
#[derive(Default)]
pub struct Placer(Vec<(Arc<Layout>, bool)>);

impl Placer {
    pub fn new(manager: &ProcessManager) -> Self {
        let described = manager.traced.iter().map(|traced| &traced.described);
        Self(described.filter_map(|it| Some((it.layout.clone()?, it.missed_loads))).collect())
    }

    /// Only if all processes agree on what lies at the address, and nothing else ever did.
    pub fn place(&self, address: u64) -> Option<Frame> {
        self.candidates(address).next()?.filter(|&first| self.allows(address, first))
    }

    /// Whether nothing speaks against `frame` being the code at `address`.
    pub fn allows(&self, address: u64, frame: Frame) -> bool {
        self.candidates(address).all(|candidate| candidate == Some(frame))
    }

    fn candidates(&self, address: u64) -> impl Iterator<Item = Option<Frame>> {
        self.0.iter().flat_map(move |(layout, missed_loads)| {
            layout.frames_at(address).map(move |frame| (!missed_loads).then_some(frame))
        })
    }
}

impl PartialEq for Placer {
    fn eq(&self, other: &Self) -> bool {
        let state = |(layout, missed_loads): &(Arc<Layout>, bool)| (layout.id, *missed_loads);
        self.0.iter().map(state).eq(other.0.iter().map(state))
    }
}
