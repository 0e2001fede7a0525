//! Rust on mimalloc beside C on glibc. Each line of input leaks from both.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

// First in the link, or mimalloc would take `malloc` over too.
#[link(name = "c")]
unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut u8;
}

#[link(name = "mimalloc")]
unsafe extern "C" {
    safe fn mi_malloc_aligned(size: usize, alignment: usize) -> *mut u8;
    safe fn mi_is_in_heap_region(block: *mut u8) -> bool;
    fn mi_free(block: *mut u8);
}

struct Mimalloc;

// SAFETY: mimalloc returns unique blocks of the size and alignment asked for.
unsafe impl GlobalAlloc for Mimalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        mi_malloc_aligned(layout.size(), layout.align())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { mi_free(block) }
    }
}

#[global_allocator]
static ALLOCATOR: Mimalloc = Mimalloc;

#[inline(never)]
fn leak_in_rust() {
    assert!(mi_is_in_heap_region(black_box(vec![1u8; 3000].leak()).as_mut_ptr()));
}

#[inline(never)]
fn leak_in_c() {
    assert!(!mi_is_in_heap_region(black_box(malloc(500))));
}

fn main() {
    let lines = std::io::stdin().lines();
    println!("ready");
    for _ in lines {
        leak_in_rust();
        leak_in_c();
        println!("ok");
    }
}
