//! The ways out of an allocating function that must not have a return probe.

use memleak_common::cookie::{Cookie, Role};
use rustc_hash::FxHashSet;

use super::early_exit::Epilogues;
use super::entry::ProbePoint;
use super::graph::{Destination, Graph, Node};
use crate::elf::arch::{Arch, Flow, Handling};

const MAX_EXITS: usize = 48;

/// The probe points that see the result, and a [`Role::Throw`] on each jump to an unknown place,
/// after which the result cannot be seen. `None` if some way out cannot be probed.
pub fn find(arch: &Arch, graph: &Graph, epilogues: Option<&Epilogues>) -> Option<Vec<ProbePoint>> {
    let exit = Cookie { to_caller_sp: arch.call_pushes, ..Cookie::new(Role::Exit) };
    let mut points = Vec::new();
    for Node { instruction, destination, .. } in graph.nodes.values().filter(|it| leaves(it)) {
        // Returns outside the function itself are on its slow paths.
        if (instruction.flow, instruction.handling) == (Flow::Return, Handling::Stepped)
            && graph.own.contains(&instruction.address)
            && let Some(earlier) = epilogues.and_then(|it| it.before(instruction.address))
        {
            points.extend(earlier);
            continue;
        }
        let cookie = match (instruction.flow, destination) {
            (Flow::Return, _) => exit,
            (Flow::Jump(_), Some(Destination::ReturnsFirstArgument)) => {
                Cookie { pointer: Some(arch.arguments[0]), ..exit }
            }
            (Flow::Jump(_), _) => Cookie::new(Role::Throw),
            _ => return None,
        };
        if instruction.handling == Handling::Refused {
            return None;
        }
        let stepped = instruction.handling == Handling::Stepped;
        points.push((instruction.address, Cookie { stepped, ..cookie }));
    }
    (graph.whole && points.len() <= MAX_EXITS).then_some(points)
}

/// Whether every call that returns has been through another probed function that allocates, as
/// with the C++ library's `new`. Then that one's probes are enough.
pub fn always_delegates(graph: &Graph) -> bool {
    let (mut pending, mut seen) = (vec![graph.entry], FxHashSet::default());
    while let Some(address) = pending.pop() {
        let Some(node) = graph.nodes.get(&address) else { return false };
        if leaves(node) || node.destination == Some(Destination::Switch) {
            return false;
        }
        let delegates = matches!(node.instruction.flow, Flow::Call(_)) && reaches_allocator(node);
        if !delegates {
            pending.extend(node.successors().filter(|&next| seen.insert(next)));
        }
    }
    true
}

pub fn reaches_allocator(node: &Node) -> bool {
    matches!(node.destination, Some(Destination::Probed(it)) if it.role == Role::Allocate)
}

/// A jump into a probed function is no exit: that one's return completes the call.
pub fn leaves(node: &Node) -> bool {
    match node.instruction.flow {
        Flow::Return => true,
        Flow::Jump(_) | Flow::Branch(..) => {
            !matches!(node.destination, Some(Destination::Code(_) | Destination::Switch))
                && !reaches_allocator(node)
        }
        Flow::Next | Flow::Call(_) | Flow::Stop => false,
    }
}
