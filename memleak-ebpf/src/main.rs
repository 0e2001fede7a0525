//! memleak's kernel side. `cargo xtask ebpf` builds it into the objects that the program embeds.
//!
//! Probes can be preempted, so scratch space belongs to a thread and every counter is atomic.

#![no_std]
#![no_main]
// The BPF target claims to lack the atomic instructions that every supported kernel has.
#![feature(core_intrinsics)]
#![expect(internal_features)]
// Passing a map's value by reference keeps it off the 512-byte stack.
#![expect(clippy::needless_borrows_for_generic_args)]

mod accounting;
mod arch;
mod counters;
mod events;
mod faults;
mod heap;
mod kernel;
mod life;
mod mappings;
mod maps;
mod memory;
mod objects;
mod pending;
mod records;
mod sampling;
mod sites;
mod source;
mod stream;
mod task;
mod thinning;
mod thread;
mod unwind;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
