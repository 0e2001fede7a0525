//! The walkers of jemalloc, tcmalloc, mimalloc and musl, on the real allocators. Nothing here runs
//! memleak itself. `docs/allocator-layouts.md` says how to test another build of one.

mod agreement;
mod allocator;
mod servers;
