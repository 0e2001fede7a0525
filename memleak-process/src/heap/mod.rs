//! What fills a process's heaps, and what holds it. See `docs/heap-walkers.md`.

#![forbid(unsafe_code)]

mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;
mod segregated;
mod tcmalloc;
mod walker;

pub use walker::{Block, HEAD_WORDS, Totals, Visitor, Walker, walkers};
