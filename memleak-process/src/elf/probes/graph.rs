//! The instructions that a call of one function can run before it returns, callees aside.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators::{OPERATORS, STANDARD, Signature, members};
use crate::elf::arch::{Effect, Flow, Instruction, Target};
use crate::elf::code::Code;
use crate::elf::file::{Binding, Elf, Slots, Symbol, Symbols};
use crate::elf::unwind;

const MAX_INSTRUCTIONS: usize = 20_000;
/// How far before a jump the sum that makes it a switch may stand.
const SWITCH_LOOKBACK: usize = 6;

/// These return their first argument, so an allocating function may end by jumping to one.
pub const RETURN_FIRST_ARGUMENT: [&str; 3] = ["memset", "memcpy", "memmove"];

/// Where a call or a jump leads, once the PLT is seen through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Code(u64),
    /// A function that has probes of its own, in this file or another.
    Probed(Signature),
    /// One of [`RETURN_FIRST_ARGUMENT`].
    ReturnsFirstArgument,
    /// Any case of a switch in the same function.
    Switch,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub instruction: Instruction,
    pub destination: Option<Destination>,
    /// The next instruction can follow this one.
    goes_on: bool,
}

impl Node {
    pub fn successors(&self) -> impl Iterator<Item = u64> + use<> {
        let jumps_to = match (self.instruction.flow, self.destination) {
            (Flow::Jump(_) | Flow::Branch(..), Some(Destination::Code(address))) => Some(address),
            _ => None,
        };
        self.goes_on.then_some(self.instruction.end).into_iter().chain(jumps_to)
    }
}

/// Takes in cold parts and the functions that are jumped to, short of those with probes.
pub struct Graph {
    pub entry: u64,
    /// The function's own extent, without cold parts.
    pub own: Range<u64>,
    pub nodes: BTreeMap<u64, Node>,
    /// Every path was decoded, and no instruction overlaps another.
    pub whole: bool,
}

impl Graph {
    /// The functions without probes that it calls directly.
    pub fn callees(&self) -> impl Iterator<Item = u64> {
        self.nodes.values().filter_map(|node| match (node.instruction.flow, node.destination?) {
            (Flow::Call(_), Destination::Code(address)) => Some(address),
            _ => None,
        })
    }
}

/// What is known of the file that the graphs lie in.
pub struct Explorer<'a> {
    pub code: Code<'a>,
    /// The functions that have probes, by address.
    pub probed: FxHashMap<u64, Signature>,
    /// The addresses of [`RETURN_FIRST_ARGUMENT`], or of their resolvers.
    copiers: Vec<u64>,
    slots: OnceCell<Slots<'a>>,
    extents: OnceCell<Vec<Range<u32>>>,
}

impl<'a> Explorer<'a> {
    pub fn new(elf: &'a Elf, symbols: &Symbols) -> Self {
        let copiers = RETURN_FIRST_ARGUMENT.iter().filter_map(|&name| symbols.get(name));
        let copiers = copiers.map(|symbol| symbol.address).collect();
        Self {
            code: Code::new(elf),
            probed: FxHashMap::default(),
            copiers,
            slots: OnceCell::new(),
            extents: OnceCell::new(),
        }
    }

    pub fn explore(&self, function: Symbol) -> Graph {
        let entry = function.address;
        let own = self.extent(entry).unwrap_or(entry..entry.saturating_add(function.size));
        let mut graph = Graph { entry, own: own.clone(), nodes: BTreeMap::new(), whole: true };
        // No jump leads to exception handlers or the cases of a switch, so a sweep finds them.
        let mut pending: Vec<u64> = [entry].into_iter().chain(self.sweep(entry..own.end)).collect();
        // Lowest first, so that a switch's jump is reached after the sum that marks it.
        pending.reverse();
        let mut swept = FxHashSet::from_iter([own.start]);

        while let Some(address) = pending.pop() {
            if graph.nodes.contains_key(&address) {
                continue;
            }
            let instruction =
                self.code.at(address).filter(|_| graph.nodes.len() < MAX_INSTRUCTIONS);
            let Some(instruction) = instruction else {
                graph.whole = false;
                break;
            };
            let mut node = self.node(instruction, &graph);
            if node.destination == Some(Destination::Switch) && !own.contains(&address) {
                match self.extent(address) {
                    Some(extent) if swept.insert(extent.start) => {
                        pending.extend(self.sweep(extent))
                    }
                    Some(_) => {}
                    None => node.destination = Some(Destination::Unknown),
                }
            }
            pending.extend(node.successors());
            graph.nodes.insert(address, node);
        }
        let starts = graph.nodes.keys().skip(1);
        graph.whole &=
            graph.nodes.values().zip(starts).all(|(it, &next)| it.instruction.end <= next);
        graph
    }

    /// The instructions of a function, without the padding between its blocks.
    fn sweep(&self, extent: Range<u64>) -> impl Iterator<Item = u64> {
        let instructions = self.code.from(extent.start).take(MAX_INSTRUCTIONS + 1);
        instructions
            .take_while(move |it| it.end <= extent.end)
            .filter(|it| it.effect != Effect::Nothing)
            .map(|it| it.address)
    }

    /// The function that `address` lies in, as the unwind data has it.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let extents = self.extents.get_or_init(|| unwind::functions(self.code.elf));
        let found = extents.get(extents.partition_point(|it| u64::from(it.end) <= address))?;
        Some(found.start.into()..found.end.into()).filter(|extent| extent.contains(&address))
    }

    fn node(&self, instruction: Instruction, graph: &Graph) -> Node {
        let lead = |target| match (instruction.flow, target) {
            (Flow::Call(_), _) => self.destination(target),
            (_, Target::Address(address)) if address == graph.entry => Destination::Code(address),
            (_, Target::Register(register)) => {
                let before = graph.nodes.range(..instruction.address).rev().take(SWITCH_LOOKBACK);
                let source =
                    before.map(|(_, it)| it.instruction).find(|it| it.writes.contains(register));
                let is_sum = source.is_some_and(|it| it.effect == Effect::Sum(register));
                if is_sum { Destination::Switch } else { Destination::Unknown }
            }
            _ => self.destination(target),
        };
        let (destination, goes_on) = match instruction.flow {
            Flow::Next => (None, true),
            Flow::Return | Flow::Stop => (None, false),
            Flow::Jump(target) => (Some(lead(target)), false),
            Flow::Branch(address, _) => (Some(lead(Target::Address(address))), true),
            // A call that ends a function does not return, and anything may lie after it.
            Flow::Call(target) => {
                let end =
                    self.extent(instruction.address).map_or(graph.own.end, |extent| extent.end);
                (Some(lead(target)), instruction.end != end)
            }
        };
        Node { instruction, destination, goes_on }
    }

    fn destination(&self, target: Target) -> Destination {
        let local = |address| self.probed.get(&address).copied().map(Destination::Probed);
        match target {
            Target::Address(address) => local(address).unwrap_or_else(|| {
                match self.code.from(address).take(2).find(|it| it.effect != Effect::Nothing) {
                    Some(Instruction { flow: Flow::Jump(slot @ Target::Slot(_)), .. }) => {
                        self.destination(slot)
                    }
                    _ if self.copiers.contains(&address) => Destination::ReturnsFirstArgument,
                    _ => Destination::Code(address),
                }
            }),
            Target::Slot(slot) => {
                match self.slots.get_or_init(|| self.code.elf.slots()).binding(slot) {
                    Some(Binding::Own(address)) => {
                        local(address).unwrap_or(Destination::Code(address))
                    }
                    Some(Binding::Named(name)) => imported(&name),
                    Some(Binding::Resolved(resolver)) if self.copiers.contains(&resolver) => {
                        Destination::ReturnsFirstArgument
                    }
                    _ => Destination::Unknown,
                }
            }
            Target::Register(_) | Target::Unknown => Destination::Unknown,
        }
    }
}

fn imported(name: &str) -> Destination {
    let name = name.strip_prefix("__libc_").unwrap_or(name);
    match members(STANDARD).chain(members(OPERATORS)).find(|&(known, _)| known == name) {
        Some((_, signature)) => Destination::Probed(signature),
        None if RETURN_FIRST_ARGUMENT.contains(&name) => Destination::ReturnsFirstArgument,
        None => Destination::Unknown,
    }
}
