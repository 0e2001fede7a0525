//! A Rust program whose global allocator is jemalloc, called as the jemallocator crates call it.
//! For "grow COUNT", keeps that many more sessions. Speaks the handshake of handshake.h.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;

unsafe extern "C" {
    fn mallocx(size: usize, flags: c_int) -> *mut u8;
    fn rallocx(block: *mut u8, size: usize, flags: c_int) -> *mut u8;
    fn sdallocx(block: *mut u8, size: usize, flags: c_int);
}

struct Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

fn flags(layout: Layout) -> c_int {
    layout.align().trailing_zeros() as c_int
}

// SAFETY: jemalloc's functions have the contract of these methods.
unsafe impl GlobalAlloc for Jemalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero.
        unsafe { mallocx(layout.size(), flags(layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is ours, and the size is not zero.
        unsafe { rallocx(block, size, flags(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is ours, and has this layout.
        unsafe { sdallocx(block, layout.size(), flags(layout)) }
    }
}

#[inline(never)]
fn open_session(number: usize) -> Vec<u8> {
    let greeting = std::hint::black_box(format!("session {number}"));
    let mut buffer = Vec::with_capacity(3000);
    buffer.extend(greeting.bytes());
    buffer
}

fn main() {
    let mut sessions = Vec::new();
    println!("ready");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let count = line.trim_start_matches("grow ").parse().expect("a count");
        for number in 0..count {
            sessions.push(open_session(number));
        }
        println!("ok {}", std::hint::black_box(&sessions).len());
    }
}
