//! Moves an exit's probe from a `ret`, which x86 kernels single-step, to the branches that lead
//! straight to it, which they emulate. That makes the fast path of `new` several times cheaper.
//!
//! The result must already be in a register there, and the frame pointer be the caller's, since the
//! stack is unwound from the exit. A branch is an exit only when it goes the way of the `ret`.

use memleak_common::cookie::{Cookie, Role};
use rustc_hash::FxHashMap;

use super::entry::ProbePoint;
use super::graph::{Destination, Graph, Node};
use crate::elf::arch::{Arch, Effect, Flow, Handling};

const MAX_EPILOGUE_INSTRUCTIONS: usize = 32;
/// A call may pass all of them, so more would not be cheaper.
const MAX_BRANCHES: usize = 4;

pub struct Epilogues<'a> {
    arch: &'a Arch,
    graph: &'a Graph,
    /// Where the function's other probe is.
    occupied: u64,
    predecessors: FxHashMap<u64, Vec<&'a Node>>,
}

impl<'a> Epilogues<'a> {
    /// `None` if a switch hides some of the ways into the function's blocks.
    pub fn of(arch: &'a Arch, graph: &'a Graph, occupied: u64) -> Option<Self> {
        let mut predecessors = FxHashMap::<_, Vec<_>>::default();
        for node in graph.nodes.values() {
            (node.destination != Some(Destination::Switch)).then_some(())?;
            node.successors().for_each(|next| predecessors.entry(next).or_default().push(node));
        }
        Some(Self { arch, graph, occupied, predecessors })
    }

    /// Probe points of which every call that reaches the `ret` at `address` takes exactly one.
    pub fn before(&self, mut address: u64) -> Option<Vec<ProbePoint>> {
        let arch = self.arch;
        let (mut result, mut to_caller_sp) = (arch.result, i64::from(arch.call_pushes));
        let mut points = Vec::new();
        for _ in 0..MAX_EPILOGUE_INSTRUCTIONS {
            let ways_in =
                self.predecessors.get(&address).filter(|_| address != self.graph.entry)?;
            let mut above = None;
            for node in ways_in {
                if node.instruction.flow == Flow::Next {
                    above = Some(&node.instruction);
                    continue;
                }
                let (pointer, to_caller_sp) = (Some(result), to_caller_sp.try_into().ok()?);
                let exit = Cookie { pointer, to_caller_sp, ..Cookie::new(Role::Exit) };
                points.push(self.on_branch(node, address, exit)?);
            }
            let Some(above) = above else {
                return (points.len() <= MAX_BRANCHES).then_some(points);
            };
            result = match above.effect {
                _ if above.writes.contains(arch.frame_pointer) => return None,
                Effect::Copy { to, from } if to == result => from,
                _ if above.writes.contains(result) => return None,
                _ => result,
            };
            to_caller_sp += above.stack_change?;
            address = above.address;
        }
        None
    }

    fn on_branch(&self, node: &Node, towards: u64, exit: Cookie) -> Option<ProbePoint> {
        let branch = &node.instruction;
        let only_if = match branch.flow {
            Flow::Jump(_) => None,
            Flow::Branch(..) => {
                // One probe point has one cookie, so it cannot serve a `ret` on each side.
                let other = node.successors().find(|&next| next != towards);
                if node.successors().count() == 2 && self.runs_into_return(other?) {
                    return None;
                }
                let taken = branch.taken_if?;
                Some(if towards == branch.end { taken.negated() } else { taken })
            }
            _ => return None,
        };
        (branch.handling == Handling::Emulated && branch.address != self.occupied)
            .then_some((branch.address, Cookie { only_if, ..exit }))
    }

    fn runs_into_return(&self, address: u64) -> bool {
        let flows = self.graph.nodes.range(address..).map(|(_, node)| node.instruction.flow);
        flows.take(MAX_EPILOGUE_INSTRUCTIONS).find(|&flow| flow != Flow::Next) == Some(Flow::Return)
    }
}
