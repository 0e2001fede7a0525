//! Reads a Linux process from outside, with no probe: its memory, and the heaps in it.
//!
//! The product is the `memleak` program; this crate promises no stable Rust API.

pub mod heap;
pub mod memory;
pub mod runtime;
