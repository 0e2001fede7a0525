//! Reads that cannot fault, and atomic arithmetic on map values.

use core::intrinsics::AtomicOrdering::SeqCst;
use core::intrinsics::{atomic_cxchg, atomic_xadd};
use core::sync::atomic::AtomicU64;

use aya_ebpf::helpers::{bpf_probe_read_kernel, bpf_probe_read_user};

/// A word of the current process, or 0 if its page is absent.
#[inline(always)]
pub fn user(address: u64) -> u64 {
    present(address).unwrap_or(0)
}

#[inline(always)]
pub fn present(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address, and any bits are a valid `u64`.
    unsafe { bpf_probe_read_user(address as *const u64) }.ok()
}

/// An integer of the kernel's, or 0 if it cannot be read.
#[inline(always)]
pub fn kernel<T: Default + Into<u64>>(address: *const T) -> T {
    // SAFETY: the helper checks the address, and `T` is an integer, for which any bits are valid.
    unsafe { bpf_probe_read_kernel(address) }.unwrap_or_default()
}

/// The field at `offset` of the kernel's struct at `base`.
#[inline(always)]
pub fn field<T: Default + Into<u64>>(base: u64, offset: u32) -> T {
    kernel(base.wrapping_add(offset.into()) as *const T)
}

/// Adds to a counter in a map value, and returns what it held before. Only `SeqCst` compiles to
/// the instruction that fetches.
#[inline(always)]
pub fn fetch_add(counter: &mut u64, amount: u64) -> u64 {
    // SAFETY: the reference is valid and aligned, and every writer of a counter goes through here.
    unsafe { atomic_xadd::<u64, u64, { SeqCst }>(counter, amount) }
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    fetch_add(counter, amount);
}

/// A word that the program shares. BPF has no atomic load or store, but aligned ones are whole.
#[inline(always)]
pub fn load(word: &AtomicU64) -> u64 {
    // SAFETY: the pointer is that of an atomic.
    unsafe { word.as_ptr().read_volatile() }
}

#[inline(always)]
pub fn store(word: &AtomicU64, value: u64) {
    // SAFETY: the pointer is that of an atomic.
    unsafe { word.as_ptr().write_volatile(value) }
}

/// Raises a word that the program shares by one, and returns the new value.
#[inline(always)]
pub fn increment(word: &AtomicU64) -> u64 {
    // SAFETY: the pointer is that of an atomic.
    unsafe { atomic_xadd::<u64, u64, { SeqCst }>(word.as_ptr(), 1) + 1 }
}

/// Replaces a shared word if it holds `expected`, and says whether it did.
#[inline(always)]
pub fn replace_if(word: &AtomicU64, expected: u64, value: u64) -> bool {
    // SAFETY: the pointer is that of an atomic.
    unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word.as_ptr(), expected, value).1 }
}

/// Hides what the compiler knows of a value, so that it keeps the bounds check that the verifier
/// needs to see, or does not reach for arithmetic that BPF lacks.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a local is valid to read.
    unsafe { core::ptr::read_volatile(&value) }
}
