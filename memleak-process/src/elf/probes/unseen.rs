//! Evidence that a file has an allocator whose calls the probes miss.

use memleak_common::cookie::Role;
use memleak_report::model::Unseen;
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators::{ALLOCATORS, UNKNOWN};
use super::functions::Function;
use super::graph::Explorer;
use crate::elf::arch::{Call, MAX_INSTRUCTION_BYTES};
use crate::elf::file::{Elf, Extent, Symbols};

/// How much of a file's constants, and of its code, is searched.
const MAX_SEARCHED: u64 = 64 << 20;
const PIECE: u64 = 1 << 20;
/// Longer than an allocator's message, or an instruction.
const OVERLAP: u64 = 4 * MAX_INSTRUCTION_BYTES as u64;

/// Every copy of the fast path of jemalloc's `malloc` or `free` falls back on one of these.
const SLOW_PATHS: [(&str, Role); 4] = [
    ("je_malloc_default", Role::Allocate),
    ("je_free_default", Role::Free),
    ("_rjem_je_malloc_default", Role::Allocate),
    ("_rjem_je_free_default", Role::Free),
];
/// CPython has mimalloc built in from 3.13, and leaves it unused by default.
const CPYTHON_SIGN: &str = "Py_Version";

/// The symbols that this module asks for.
pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    SLOW_PATHS.into_iter().map(|(name, _)| name).chain([CPYTHON_SIGN])
}

/// An allocator that left its messages in a program, and is not among those `found` there. Libraries
/// are not searched: there are many, and reading them all would hold up the attach.
pub fn stripped(elf: &Elf, symbols: &Symbols, found: &[&str]) -> Option<Unseen> {
    // A stripped allocator that exports `malloc` is probed as one that is not known.
    if !elf.has_interpreter || found.contains(&UNKNOWN.name) || symbols.contains_key(CPYTHON_SIGN) {
        return None;
    }
    pieces(elf, elf.rodata?).find_map(|(_, bytes)| {
        let holds = |message: &str| memchr::memmem::find(&bytes, message.as_bytes()).is_some();
        let mut others = ALLOCATORS.iter().filter(|it| !found.contains(&it.name));
        others.find(|it| it.message.is_some_and(holds)).map(|it| Unseen::Stripped(it.name))
    })
}

/// Finds the copies of jemalloc's fast paths that no call of `functions` leads to.
pub fn inlined(explorer: &Explorer, symbols: &Symbols, functions: &[Function]) -> Vec<Unseen> {
    let slow_paths: FxHashMap<u64, Role> = SLOW_PATHS
        .into_iter()
        .filter_map(|(name, role)| Some((symbols.get(name)?.address, role)))
        .collect();
    if slow_paths.is_empty() || !functions.iter().any(|it| it.allocator.is_some()) {
        return Vec::new();
    }
    let elf = explorer.code.elf;
    let mut copies = FxHashSet::default();
    for segment in elf.code_segments().take(2) {
        for (skip, bytes) in pieces(elf, Extent { offset: segment.offset, size: segment.size }) {
            let calls = (elf.arch.find_calls)(&bytes, segment.address + skip);
            copies.extend(calls.into_iter().filter_map(|Call { at, to }| {
                let role = *slow_paths.get(&to)?;
                Some((explorer.extent(at)?.start, role))
            }));
        }
    }
    for function in functions {
        let graph = explorer.explore(function.symbol);
        let callees: FxHashSet<u64> = graph.callees().collect();
        copies.retain(|(start, _)| !graph.nodes.contains_key(start) && !callees.contains(start));
    }
    let count = |role| Some(copies.iter().filter(|it| it.1 == role).count()).filter(|&it| it > 0);
    let mallocs = count(Role::Allocate).map(Unseen::InlinedMalloc);
    mallocs.into_iter().chain(count(Role::Free).map(Unseen::InlinedFree)).collect()
}

/// The start of `extent`, in pieces that overlap, each with its distance from the first.
fn pieces(elf: &Elf, extent: Extent) -> impl Iterator<Item = (u64, Vec<u8>)> {
    (0..extent.size.min(MAX_SEARCHED)).step_by(PIECE as usize).map_while(move |skip| {
        let size = (PIECE + OVERLAP).min(extent.size - skip);
        Some((skip, elf.reader.read(extent.offset + skip, size).ok()?))
    })
}
