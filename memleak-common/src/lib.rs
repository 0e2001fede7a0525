//! What crosses between memleak's kernel side and its program: map keys and values, the probes'
//! cookie and control word, and the logic that both sides must agree on.
//!
//! This crate is an implementation detail of the `memleak` program and has no stable interface.

#![cfg_attr(not(test), no_std)]

/// Declares structs that are stored in BPF maps: C layout, no padding, every bit pattern valid.
macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

pub mod accounting;
pub mod class;
pub mod config;
pub mod control;
pub mod cookie;
pub mod counters;
pub mod event;
pub mod object;
pub mod process;
pub mod source;
pub mod stack;
pub mod unwind;
