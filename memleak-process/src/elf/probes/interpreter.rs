//! An interpreter's eval loop, and the probes on its functions that make and free objects.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use memleak_common::cookie::{Cookie, Role, Yields};

use super::allocators::frees;
use super::entry::{self, ProbePoint};
use super::graph::Explorer;
use super::{Probe, exits};
use crate::elf::arch::{Flow, Target};
use crate::elf::file::{Elf, Symbol, SymbolKind};
use crate::runtime::tracing::{Hook, Tracing};

/// Code that the eval loop jumps into from so many places is a piece of it, split off as cold.
const MIN_JUMPS: usize = 4;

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
        let points = symbols.get(name).and_then(|&symbol| points(&explorer, symbol, hook));
        probes.extend(points.into_iter().flatten().filter_map(|(address, cookie)| {
            Some(Probe { offset: elf.code_from(address)?.offset, cookie, function: name.into() })
        }));
    }
    Ok(Some(InterpreterCode { eval_loop: pieces(&explorer, *eval_loop), probes }))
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
        Hook::FreesThrough(offset) => {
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
        Hook::Returns => at_exits(Yields::Pointer),
        Hook::Pushes => at_exits(Yields::Status),
        Hook::Frees(argument) => at_entry(argument, Yields::Pointer),
        Hook::FreesWithReferent(argument) => at_entry(argument, Yields::Status),
        Hook::FreesThrough(_) => at_entry(0, Yields::Pointer),
    }
}
