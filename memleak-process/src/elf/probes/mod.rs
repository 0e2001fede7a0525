//! From a file's symbols and code to the probes that see each of its allocators' calls once.

mod allocators;
mod debug_symbols;
mod early_exit;
mod entry;
mod exits;
mod functions;
mod graph;
mod inlining;
pub mod interpreter;
mod pool;
#[cfg(test)]
mod tests;
mod unseen;

use std::fs::File;
use std::path::Path;

use allocators::hook;
use anyhow::Result;
use early_exit::Epilogues;
use entry::ProbePoint;
use functions::Function;
pub use functions::LOADER_HOOK;
use graph::{Explorer, Graph, RETURN_FIRST_ARGUMENT};
use memleak_common::cookie::{Cookie, Role, Yields};
use memleak_report::model::{FileDiagnostic, ProbeProblem, ProbeRefusal, Unseen};
pub use pool::Pool;

use super::arch::Arch;
use super::file::{Elf, SymbolKind, Symbols};

/// A kernel without multi links takes up to 100 ms to remove each.
const MAX_PROBES: usize = 384;

const HOOKS: [(&str, Role); 2] = [(LOADER_HOOK, Role::Loader), ("__cxa_throw", Role::Throw)];

/// What the user and the kernel allow.
#[derive(Clone, Debug)]
pub struct ProbeOptions {
    /// Take only the allocator whose functions have this prefix.
    pub prefix: Option<String>,
    pub pools: Vec<Pool>,
    /// Without them, every allocating function is probed at its exits.
    pub return_probes: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// By name; a user's pool is "pool", and an allocator that is not known is "malloc".
    pub allocators: Vec<&'static str>,
    /// No two at one offset.
    pub probes: Vec<Probe>,
    /// What will not be seen, and why.
    pub problems: Vec<ProbeProblem>,
    /// Allocators that the file has, and whose calls the probes miss.
    pub unseen: Vec<Unseen>,
}

#[derive(Clone, Debug)]
pub struct Probe {
    /// In the file.
    pub offset: u64,
    pub cookie: Cookie,
    pub function: String,
}

/// `debug_file` is only asked for if the file's own symbols may have left something out.
pub fn discover(
    elf: &Elf,
    options: &ProbeOptions,
    debug_file: impl FnOnce() -> Option<File>,
) -> Result<Discovery> {
    let mut names = functions::names(options);
    let others = RETURN_FIRST_ARGUMENT.into_iter().chain(HOOKS.map(|(name, _)| name));
    names.extend(others.chain(unseen::names()).map(String::from));
    let names = || names.iter().map(String::as_str);
    let mut symbols = elf.find_symbols(names())?;
    let mut functions = functions::find(elf, &symbols, options);
    let mut return_probes = options.return_probes;

    let has_pools = options.pools.iter().flat_map(Pool::names).all(|it| symbols.contains_key(it));
    let is_complete = has_pools && functions.iter().any(|it| it.known_allocator().is_some());
    let mut problem = None;
    if !is_complete && let Some(file) = debug_file() {
        match debug_symbols::merged(elf, &symbols, file, names()) {
            Ok(merged) => {
                let more = functions::find(elf, &merged, options);
                if more.len() > functions.len() {
                    // The target may have written that file, and others may map this one. A return
                    // probe on a function that is not what its name says could kill them.
                    (symbols, functions, return_probes) = (merged, more, false);
                }
            }
            Err(error) => problem = Some(ProbeProblem::DebugFileNotSearched(format!("{error:#}"))),
        }
    }

    let mut discovery = place(elf, &symbols, functions, return_probes);
    discovery.problems.extend(problem);
    if options.prefix.is_none() {
        discovery.unseen.extend(unseen::stripped(elf, &symbols, &discovery.allocators));
    }
    Ok(discovery)
}

fn place(elf: &Elf, symbols: &Symbols, functions: Vec<Function>, return_probes: bool) -> Discovery {
    let mut explorer = Explorer::new(elf, symbols);
    let functions = inlining::choose(&mut explorer, functions);
    let mut discovery = Discovery::default();
    for function in &functions {
        let room = MAX_PROBES.saturating_sub(discovery.probes.len());
        let fits = |points: Vec<ProbePoint>| {
            if points.len() <= room { Ok(points) } else { Err(ProbeRefusal::TooManyProbes) }
        };
        match points(&explorer, function, return_probes).and_then(fits) {
            Ok(points) => {
                let allocator = function.allocator.map_or("pool", |allocator| allocator.name);
                if !points.is_empty() && !discovery.allocators.contains(&allocator) {
                    discovery.allocators.push(allocator);
                }
                discovery.add(elf, &function.name, points);
            }
            Err(reason) if function.name == "malloc" => {
                discovery.unseen.push(Unseen::Refused(reason))
            }
            Err(reason) => {
                let function = function.name.clone();
                discovery.problems.push(ProbeProblem::NotTraced { function, reason })
            }
        }
    }
    for (name, role) in HOOKS {
        if let Some(&symbol) = symbols.get(name).filter(|it| it.kind == SymbolKind::Function) {
            let point = entry::place(elf.arch, &explorer.explore(symbol), hook(role), false);
            discovery.add(elf, name, point);
        }
    }
    discovery.unseen.extend(unseen::inlined(&explorer, symbols, &functions));
    discovery
}

impl Discovery {
    /// What a report must say of the file, which is at `path`.
    pub fn diagnostics(&self, path: &Path) -> impl Iterator<Item = FileDiagnostic> {
        let problems = self.problems.iter().cloned();
        let problems =
            problems.map(|problem| FileDiagnostic::Probes { path: path.into(), problem });
        problems.chain(
            self.unseen.iter().map(|&unseen| FileDiagnostic::Unseen { path: path.into(), unseen }),
        )
    }

    /// Functions share exits, and the first to claim one names it.
    fn add(&mut self, elf: &Elf, function: &str, points: impl IntoIterator<Item = ProbePoint>) {
        for (address, cookie) in points {
            if let Some(code) = elf.code_from(address)
                && self.probes.iter().all(|probe| probe.offset != code.offset)
            {
                self.probes.push(Probe { offset: code.offset, cookie, function: function.into() });
            }
        }
    }
}

/// Empty if other functions' probes see all of its calls.
fn points(
    explorer: &Explorer,
    function: &Function,
    return_probes: bool,
) -> Result<Vec<ProbePoint>, ProbeRefusal> {
    let Function { name, symbol, signature, allocator, is_wrapper } = function;
    let elf = explorer.code.elf;
    // Only Go's own functions have a package in their names.
    if elf.is_go && name.contains('.') {
        return Err(ProbeRefusal::GoCode);
    }
    let graph = explorer.explore(*symbol);
    let allocates = signature.role == Role::Allocate;
    // A pool that draws on malloc may hand out other addresses and sizes, so it keeps its probes.
    if allocator.is_some()
        && (entry::forwards(elf.arch, &graph, *signature)
            || allocates && signature.throws && exits::always_delegates(&graph))
    {
        return Ok(Vec::new());
    }

    // Any function but a known allocator's may switch stacks, which a return probe does not survive.
    let may_switch = allocates && function.known_allocator().is_none();
    let others_probe_return = allocates && !signature.throws;
    let return_probe = others_probe_return && !may_switch && return_probes;
    let chunk_header = function.known_allocator().is_some_and(|known| known.chunk_header);
    let point = if others_probe_return && !return_probe {
        entry::place_apart(elf.arch, &graph, *signature)
    } else if chunk_header
        && signature.role == Role::Free
        && let Some(point) = entry::place_after_header(elf.arch, &graph, *signature)
    {
        Some(point)
    } else {
        entry::place(elf.arch, &graph, *signature, return_probe)
    };
    let (address, mut cookie) = point.ok_or(ProbeRefusal::Entry)?;
    if function.known_allocator().is_some() {
        cookie.chunk_header = chunk_header && !signature.throws;
        cookie.slot_header = function.known_allocator().is_some_and(|known| known.name == "musl");
        cookie.leaf = if *is_wrapper {
            allocates && !inlining::reaches_probes(explorer, &graph, Role::Allocate)
        } else {
            (name.ends_with("malloc") || name.ends_with("calloc"))
                && !graph.nodes.values().any(exits::reaches_allocator)
        };
    }
    let mut points = vec![(address, cookie)];
    if allocates && !return_probe {
        let exits = exit_points(elf.arch, &graph, function, (address, cookie));
        points.extend(exits.ok_or(ProbeRefusal::Exit)?);
    }
    Ok(points.into_iter().map(|(at, cookie)| (at, Cookie { may_switch, ..cookie })).collect())
}

fn exit_points(
    arch: &Arch,
    graph: &Graph,
    function: &Function,
    start: ProbePoint,
) -> Option<Vec<ProbePoint>> {
    let (address, cookie) = start;
    // These are read from memory at the exit, and an epilogue may still write them.
    let reads_memory =
        cookie.chunk_header || matches!(cookie.yields, Yields::Status | Yields::String);
    let epilogues = Epilogues::of(arch, graph, address).filter(|_| !reads_memory);
    let exits = exits::find(arch, graph, epilogues.as_ref())?;
    // At a jump to `memcpy` the string is not there yet.
    if cookie.yields == Yields::String && exits.iter().any(|(_, exit)| exit.pointer.is_some()) {
        return None;
    }
    // A known allocator jumps through a pointer only to its out-of-memory handler.
    let sees_all = exits.iter().all(|(_, exit)| exit.role == Role::Exit);
    (sees_all || function.known_allocator().is_some()).then_some(exits)
}
