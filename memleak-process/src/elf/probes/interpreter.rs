//! An interpreter's eval loop, and the probes on its functions that make and free objects.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use memleak_common::cookie::{Cookie, Role, Yields};

use super::allocators::frees;
use super::entry::{self, ProbePoint};
use super::graph::Explorer;
use super::{Probe, exits};
use crate::elf::arch::{Flow, Target};
use crate::elf::file::{Elf, Symbol, SymbolKind, Symbols};
use crate::runtime::tracing::{Hook, Tracing};

/// Code that the eval loop jumps into from so many places is a piece of it, split off as cold.
const MIN_JUMPS: usize = 4;
/// A larger function does more than make one object.
const MAX_HELPER_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub struct InterpreterCode {
    /// In the file's own addresses, the main piece first.
    pub eval_loop: Vec<Range<u64>>,
    /// Functions that end by jumping to a third have probes at the same offsets.
    pub probes: Vec<Probe>,
}

/// `None` if the file does not have the interpreter's eval loop.
pub fn discover(elf: &Elf, tracing: &Tracing) -> Result<Option<InterpreterCode>> {
    let functions = tracing.families.iter().flat_map(|family| family.functions);
    let functions: BTreeMap<_, _> = functions.copied().collect();
    let symbols = elf.find_symbols(functions.keys().copied().chain([tracing.eval_loop]))?;
    let Some(eval_loop) = symbols.get(tracing.eval_loop) else { return Ok(None) };
    let explorer = Explorer::new(elf, &symbols);

    let mut probes = Vec::new();
    for (name, hook) in functions {
        let found = match hook {
            Hook::ReturnsInCallersOf(callee) => helpers(&explorer, &symbols, *eval_loop, callee),
            _ => symbols.get(name).copied().into_iter().collect(),
        };
        let points = found.into_iter().filter_map(|symbol| points(&explorer, symbol, hook));
        probes.extend(points.flatten().filter_map(|(address, cookie)| {
            Some(Probe { offset: elf.code_from(address)?.offset, cookie, function: name.into() })
        }));
    }
    Ok(Some(InterpreterCode { eval_loop: pieces(&explorer, *eval_loop), probes }))
}

/// The functions, other than those in `symbols`, that the eval loop calls and that call `callee`.
fn helpers(explorer: &Explorer, symbols: &Symbols, eval_loop: Symbol, callee: &str) -> Vec<Symbol> {
    let Some(callee) = symbols.get(callee) else { return Vec::new() };
    let end = eval_loop.address.saturating_add(eval_loop.size);
    let instructions = explorer.code.from(eval_loop.address).take_while(|it| it.end <= end);
    let called = instructions.filter_map(|instruction| match instruction.flow {
        Flow::Call(Target::Address(address)) => Some(address),
        _ => None,
    });
    let is_helper = |&address: &u64| {
        symbols.values().all(|symbol| symbol.address != address)
            && explorer
                .extent(address)
                .is_some_and(|it| it.start == address && it.end - it.start <= MAX_HELPER_BYTES)
            && explorer
                .explore(Symbol::function_at(address))
                .callees()
                .any(|it| it == callee.address)
    };
    called.collect::<BTreeSet<_>>().into_iter().filter(is_helper).map(Symbol::function_at).collect()
}

fn pieces(explorer: &Explorer, function: Symbol) -> Vec<Range<u64>> {
    let own = function.address..function.address.saturating_add(function.size);
    let mut jumps = BTreeMap::<_, usize>::new();
    for instruction in explorer.code.from(own.start).take_while(|it| it.end <= own.end) {
        if let Flow::Branch(to, _) | Flow::Jump(Target::Address(to)) = instruction.flow
            && let Some(piece) = explorer.extent(to).filter(|_| !own.contains(&to))
        {
            *jumps.entry((piece.start, piece.end)).or_default() += 1;
        }
    }
    let others = jumps.into_iter().filter(|&(_, count)| count >= MIN_JUMPS);
    [own].into_iter().chain(others.map(|((start, end), _)| start..end)).collect()
}

/// No function gets a return probe: a collection can run any code, and that may switch stacks.
fn points(explorer: &Explorer, symbol: Symbol, hook: Hook) -> Option<Vec<ProbePoint>> {
    let elf = explorer.code.elf;
    let function = match hook {
        Hook::FreesThrough(offset) | Hook::ReturnsThrough(offset) => {
            let field = elf.loaded_from(symbol.address.checked_add(offset)?)?;
            let address =
                u64::from_le_bytes(elf.reader.read(field.offset, 8).ok()?.try_into().ok()?);
            // A probe inside an instruction would corrupt the program.
            explorer.extent(address).filter(|extent| extent.start == address)?;
            Symbol::function_at(address)
        }
        _ => Some(symbol).filter(|symbol| symbol.kind == SymbolKind::Function)?,
    };
    let graph = explorer.explore(function);
    let at_entry = |argument, yields| {
        let (address, cookie) = entry::place(elf.arch, &graph, frees(argument), false)?;
        Some(vec![(address, Cookie { role: Role::FreeObject, yields, ..cookie })])
    };
    let at_exits = |yields| {
        let exits = exits::find(elf.arch, &graph, None)?.into_iter();
        let returns = exits.filter(|(_, exit)| exit.role == Role::Exit && exit.pointer.is_none());
        Some(
            returns
                .map(|(at, exit)| (at, Cookie { role: Role::NewObject, yields, ..exit }))
                .collect(),
        )
    };
    match hook {
        Hook::Returns | Hook::ReturnsThrough(_) | Hook::ReturnsInCallersOf(_) => {
            at_exits(Yields::Pointer)
        }
        Hook::Pushes => at_exits(Yields::Status),
        Hook::Frees(argument) => at_entry(argument, Yields::Pointer),
        Hook::FreesWithReferent(argument) => at_entry(argument, Yields::Status),
        Hook::FreesThrough(_) => at_entry(0, Yields::Pointer),
    }
}
