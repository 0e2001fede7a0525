//! What fills a process's heaps, and what holds it. See `docs/internals/heap-walkers.md`.

#![forbid(unsafe_code)]

mod census;
mod glibc;
mod holders;
mod jemalloc;
mod mimalloc;
mod modules;
mod musl;
mod progress;
mod segregated;
mod stacks;
mod symbols;
mod tcmalloc;
mod walker;

pub use census::{Census, Counter, Diagnostic, Error, Group, Heap, Kind, MAPPINGS};
pub use holders::{Holder, HolderNode, Holders, HoldersRequest, Holding, LabelledBlock};
pub use holders::{Linkage, Root, Step, Subject, UnnamedGlobal};
pub use modules::file_name;
pub use progress::{OnProgress, Phase, Progress};
pub use symbols::{NoSymbols, Symbol, Symbols};
pub use walker::{Block, HEAD_WORDS, Totals, Visitor, Walker, walkers};
