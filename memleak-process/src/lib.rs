//! Reads a Linux process from outside, with no eBPF: what `/proc` says of it, its files and their
//! symbols, its memory and the heaps in it.
//!
//! The product is the `memleak` program; this crate promises no stable Rust API.

pub mod clock;
pub mod containers;
pub mod elf;
pub mod heap;
pub mod memory;
pub mod procfs;
pub mod ptrace;
pub mod runtime;
pub mod symbols;
pub mod sync;
