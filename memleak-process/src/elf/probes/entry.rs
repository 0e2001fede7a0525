//! Where in a function's prologue its probe goes.
//!
//! A probe on an instruction that the kernel emulates costs one trap, and any other two. So the
//! prologue is followed to the first emulated instruction that each call passes exactly once with
//! its arguments still in registers. Where that cannot be shown, the probe goes on the entry.

use memleak_common::cookie::{Cookie, Register, Role};
use rustc_hash::FxHashMap;

use super::allocators::Signature;
use super::exits;
use super::graph::{Destination, Graph, Node};
use crate::elf::arch::{Arch, Condition, Effect, Flow, Handling, Instruction, RegisterSet};

const MAX_PROLOGUE_INSTRUCTIONS: usize = 48;

/// A probe's address, and its cookie.
pub type ProbePoint = (u64, Cookie);

/// What holds just before an instruction of the prologue runs.
#[derive(Clone, Copy)]
struct State {
    /// The registers that hold the size, the count and the pointer.
    arguments: [Option<RegisterSet>; 3],
    /// Those that hold the word below the pointer.
    header: RegisterSet,
    to_caller_sp: u16,
}

impl State {
    fn at_entry(arch: &Arch, signature: Signature) -> Self {
        let arguments = registers(arch, signature).map(|it| Some(RegisterSet::default().with(it?)));
        Self { arguments, header: RegisterSet::default(), to_caller_sp: arch.call_pushes }
    }

    fn after(self, instruction: &Instruction) -> Option<Self> {
        // A store may hand the block to another thread, whose probe must not come first.
        if instruction.stores && self.arguments[2].is_some() {
            return None;
        }
        let follow = |holders: RegisterSet| match instruction.effect {
            Effect::Copy { to, from } if holders.contains(from) => holders.with(to),
            _ => holders.without(instruction.writes),
        };
        let header = match (instruction.effect, self.arguments[2]) {
            (Effect::LoadBelow { to, from }, Some(pointers)) if pointers.contains(from) => {
                self.header.with(to)
            }
            _ => follow(self.header),
        };
        let to_caller_sp = i64::from(self.to_caller_sp) - instruction.stack_change?;
        Some(Self {
            arguments: self.arguments.map(|holders| holders.map(follow)),
            header,
            to_caller_sp: to_caller_sp.try_into().ok()?,
        })
    }

    fn point(
        self,
        at: &Instruction,
        signature: Signature,
        return_probe: bool,
    ) -> Option<ProbePoint> {
        let [size, count, pointer] = self.arguments.map(|it| it.map(RegisterSet::any));
        if [size, count, pointer].contains(&Some(None)) || at.handling == Handling::Refused {
            return None;
        }
        let cookie = Cookie {
            yields: signature.yields,
            size: size.flatten(),
            count: count.flatten(),
            pointer: pointer.flatten(),
            to_caller_sp: self.to_caller_sp,
            return_probe,
            stepped: at.handling == Handling::Stepped,
            ..Cookie::new(signature.role)
        };
        Some((at.address, cookie))
    }
}

fn registers(arch: &Arch, signature: Signature) -> [Option<Register>; 3] {
    [signature.size, signature.count, signature.pointer]
        .map(|position| position.map(|position| arch.arguments[usize::from(position)]))
}

/// `None` if the kernel would refuse every instruction that could serve.
pub fn place(
    arch: &Arch,
    graph: &Graph,
    signature: Signature,
    return_probe: bool,
) -> Option<ProbePoint> {
    place_avoiding(arch, graph, signature, return_probe, &[])
}

/// For a function that others may give a return probe, when we must not. The kernel keeps one
/// uprobe for each offset of a file, and replaces the return address for whoever hits it if any
/// tracer on the host asked for that. Another memleak would use its usual probe point, and bcc the
/// entry.
pub fn place_apart(arch: &Arch, graph: &Graph, signature: Signature) -> Option<ProbePoint> {
    let usual = place(arch, graph, signature, true).map_or(graph.entry, |(address, _)| address);
    let taken = [usual, graph.entry];
    (0..=2).rev().find_map(|count| place_avoiding(arch, graph, signature, false, &taken[..count]))
}

/// For glibc's `free`: a probe point at which it has loaded the chunk's header, which spares the
/// probe a read of the target's memory.
pub fn place_after_header(arch: &Arch, graph: &Graph, signature: Signature) -> Option<ProbePoint> {
    prologue(arch, graph, signature).into_iter().find_map(|Step { node, state, .. }| {
        let (address, cookie) = state.point(&node.instruction, signature, false)?;
        let header = Some(state.header.any()?);
        (!cookie.stepped).then_some((address, Cookie { header, ..cookie }))
    })
}

fn place_avoiding(
    arch: &Arch,
    graph: &Graph,
    signature: Signature,
    return_probe: bool,
    taken: &[u64],
) -> Option<ProbePoint> {
    // A return probe replaces the word at the stack pointer, or else the link register.
    let may_return_from = |&(address, cookie): &ProbePoint| match arch.call_pushes {
        0 => address == graph.entry,
        pushed => cookie.to_caller_sp == pushed,
    };
    let mut best: Option<ProbePoint> = None;
    let mut passed_null_test = false;
    for step in prologue(arch, graph, signature) {
        let point = step.state.point(&step.node.instruction, signature, return_probe);
        // An offset has one cookie, and an exit needs its own.
        let is_exit = signature.role == Role::Allocate && !return_probe && exits::leaves(step.node);
        let point = point.filter(|(address, _)| !is_exit && !taken.contains(address));
        if let Some(point) = point.filter(|point| !return_probe || may_return_from(point)) {
            let wanted =
                |(_, held): ProbePoint| !point.1.stepped && (held.stepped || passed_null_test);
            if best.is_none_or(wanted) {
                (best, passed_null_test) = (Some(point), false);
            }
        }
        passed_null_test |= step.is_null_test;
    }
    best
}

/// Whether the function only passes its arguments on to another that has probes.
pub fn forwards(arch: &Arch, graph: &Graph, signature: Signature) -> bool {
    let Some(Step { node, state, .. }) = prologue(arch, graph, signature).pop() else {
        return false;
    };
    let (Flow::Jump(_), Some(Destination::Probed(next))) =
        (node.instruction.flow, node.destination)
    else {
        return false;
    };
    let passed = |index: usize| match (state.arguments[index], registers(arch, next)[index]) {
        (Some(holders), Some(register)) => holders.contains(register),
        (ours, theirs) => ours.is_none() && theirs.is_none(),
    };
    (next.role, next.yields) == (signature.role, signature.yields)
        && if signature.role == Role::Free { passed(2) } else { (0..3).all(passed) }
}

/// Where a function that frees goes on, if all that it does itself is to test for null. A compiler
/// that splits it so also inlines the test, and then most callers go straight to the other part.
pub fn split_off(arch: &Arch, graph: &Graph, signature: Signature) -> Option<u64> {
    let steps = prologue(arch, graph, signature);
    let last = steps.last()?.node;
    let changes_nothing = |step: &Step| {
        step.node.instruction.writes == RegisterSet::default() && !step.node.instruction.stores
    };
    let only_tests = steps.iter().any(|it| it.is_null_test) && steps.iter().all(changes_nothing);
    match (last.instruction.flow, last.destination?) {
        (Flow::Jump(_), Destination::Code(part)) if only_tests && !graph.own.contains(&part) => {
            Some(part)
        }
        _ => None,
    }
}

struct Step<'a> {
    node: &'a Node,
    state: State,
    /// A branch that only a null pointer leaves by, in a function that frees.
    is_null_test: bool,
}

/// The instructions that every call of interest runs first, and that nothing else leads to.
fn prologue<'a>(arch: &Arch, graph: &'a Graph, signature: Signature) -> Vec<Step<'a>> {
    let mut ways_in = FxHashMap::<u64, u32>::default();
    for address in graph.nodes.values().flat_map(Node::successors) {
        *ways_in.entry(address).or_default() += 1;
    }
    // A switch may lead anywhere in its function.
    let mut own = graph.nodes.range(graph.own.clone());
    let switches = own.any(|(_, node)| node.destination == Some(Destination::Switch));
    let known = graph.whole && !switches;

    let mut steps: Vec<Step> = Vec::new();
    let mut next = Some((graph.entry, State::at_entry(arch, signature)));
    while let Some((address, state)) = next
        && let Some(node) = graph.nodes.get(&address)
        && steps.len() < MAX_PROLOGUE_INSTRUCTIONS
    {
        let instruction = &node.instruction;
        let previous = steps.last().map(|step| step.node.instruction.effect);
        let tests_pointer = match (instruction.effect, previous, state.arguments[2]) {
            (Effect::Test(register), _, Some(holders))
            | (_, Some(Effect::Test(register)), Some(holders)) => {
                signature.role == Role::Free && holders.contains(register)
            }
            _ => false,
        };
        let onward = match (instruction.flow, node.destination) {
            (Flow::Next, _) => Some(instruction.end),
            (Flow::Branch(_, Condition::Zero), _) if tests_pointer => Some(instruction.end),
            (Flow::Branch(_, Condition::NotZero), Some(Destination::Code(address)))
                if tests_pointer && graph.own.contains(&address) =>
            {
                Some(address)
            }
            _ => None,
        };
        let is_null_test = onward.is_some() && instruction.flow != Flow::Next;
        steps.push(Step { node, state, is_null_test });
        next = onward
            .filter(|&address| known && address != graph.entry && ways_in.get(&address) == Some(&1))
            .zip(state.after(instruction));
    }
    steps
}
