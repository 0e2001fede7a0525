//! Follows an allocator's code to where link-time optimisation has put it.

use memleak_common::cookie::Role;

use super::entry;
use super::functions::Function;
use super::graph::{Destination, Explorer, Graph};
use crate::elf::file::Symbol;

/// The functions to probe, of which `explorer` is told too.
///
/// Wrappers are among them only if one of them no longer calls the allocator. Otherwise their
/// probes would see nothing new, at twice the cost.
pub fn choose(explorer: &mut Explorer, functions: Vec<Function>) -> Vec<Function> {
    let (wrappers, mut functions): (Vec<_>, Vec<_>) =
        functions.into_iter().partition(|it| it.is_wrapper);
    let probed = |it: &Function| (it.symbol.address, it.signature);
    explorer.probed.extend(functions.iter().map(probed));

    let has_it_inlined = |wrapper: &Function| {
        let graph = explorer.explore(wrapper.symbol);
        !reaches_probes(explorer, &graph, wrapper.signature.role)
    };
    if wrappers.iter().any(has_it_inlined) {
        explorer.probed.extend(wrappers.iter().map(probed));
        functions.extend(wrappers);
    }

    let split_off = |function: &Function| {
        let graph = explorer.explore(function.symbol);
        let address = entry::split_off(explorer.code.elf.arch, &graph, function.signature)?;
        Some(Function { symbol: Symbol::function_at(address), ..function.clone() })
    };
    let frees = functions.iter().filter(|it| it.signature.role == Role::Free);
    let parts: Vec<_> = frees.filter_map(split_off).collect();
    explorer.probed.extend(parts.iter().map(probed));
    functions.extend(parts);
    functions
}

/// Whether the function, or one that it calls, goes to a probed function with this role.
pub fn reaches_probes(explorer: &Explorer, graph: &Graph, role: Role) -> bool {
    let reaches = |graph: &Graph| {
        let mut destinations = graph.nodes.values().filter_map(|node| node.destination);
        destinations.any(|it| matches!(it, Destination::Probed(it) if it.role == role))
    };
    reaches(graph) || graph.callees().any(|it| reaches(&explorer.explore(Symbol::function_at(it))))
}
