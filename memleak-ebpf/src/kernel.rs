//! The kernel's own allocators, through their tracepoints.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_stack, bpf_loop};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::accounting::{Block, BlockKey};
use memleak_common::class::SizeClass;
use memleak_common::control::{Watch, Weight};
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::{
    CHUNK_FRAMES, Chunk, ChunkKey, Frame, ModuleId, StackHash, StackId, View,
};

use crate::accounting::{self, Fate};
use crate::counters::count_class;
use crate::maps::{FRAMES, KERNEL_BLOCKS, UNSIZED_FREES, config, control, entry, local};
use crate::memory::{field, opaque};
use crate::records;
use crate::sampling::{random, sample};
use crate::sites::{self, Admission};
use crate::stream;
use crate::task::now;

const CHUNKS: usize = 4;
/// One more than the most that the kernel gives by default (`perf_event_max_stack`).
const DEPTH: usize = CHUNKS * CHUNK_FRAMES;
/// The frames of the program and of the tracepoint's dispatcher.
const OWN_FRAMES: u64 = 2;

#[repr(C)]
struct Scratch {
    hash: StackHash,
    /// The return address into the allocator's caller, where the stack should begin; 0 once found.
    call_site: u64,
    depth: u64,
    block: Block,
    addresses: [u64; DEPTH],
    frames: [Chunk; CHUNKS],
}

/// An entry for each allocating program. They run in interrupts too, so no thread's space will do;
/// but the kernel never starts a tracepoint program on a CPU where it is already running.
#[map]
static KERNEL_SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(4, 0);

/// `kmalloc(call_site, ptr, bytes_req, ..)`.
#[raw_tracepoint]
fn on_kmalloc(context: RawTracePointContext) {
    allocated(&context, 0, context.arg(0), context.arg(1), context.arg(2));
}

/// `kmem_cache_alloc(call_site, ptr, cache, ..)`.
#[raw_tracepoint]
fn on_cache_alloc(context: RawTracePointContext) {
    let size: u32 = field(context.arg(2), config!(offsets.cache_object_size));
    allocated(&context, 1, context.arg(0), context.arg(1), size.into());
}

/// `mm_page_alloc(page, order, ..)`. A page is known by the address of its `struct page`.
#[raw_tracepoint]
fn on_page_alloc(context: RawTracePointContext) {
    allocated(&context, 2, 0, context.arg(0), pages(&context));
}

/// `percpu_alloc_percpu(call_site, reserved, is_atomic, size, align, base, offset, ptr, ..)`.
#[raw_tracepoint]
fn on_percpu_alloc(context: RawTracePointContext) {
    allocated(&context, 3, context.arg(0), context.arg(7), context.arg(3));
}

/// `kfree(call_site, ptr)` and `kmem_cache_free(call_site, ptr, cache)`: either may be given a
/// block from the other's allocator.
#[raw_tracepoint]
fn on_slab_free(context: RawTracePointContext) {
    freed(context.arg(1));
}

/// `mm_page_free(page, order)`.
#[raw_tracepoint]
fn on_page_free(context: RawTracePointContext) {
    freed(context.arg(0));
}

/// `percpu_free_percpu(base, offset, ptr)`.
#[raw_tracepoint]
fn on_percpu_free(context: RawTracePointContext) {
    freed(context.arg(2));
}

#[inline(always)]
fn pages(context: &RawTracePointContext) -> u64 {
    u64::from(config!(page_size)) << (context.arg::<u32>(1) % 32)
}

/// `kmalloc(0)` returns this token, not a block.
const ZERO_SIZE_POINTER: u64 = 16;

#[inline(always)]
fn allocated(
    context: &RawTracePointContext,
    program: u32,
    call_site: u64,
    address: u64,
    size: u64,
) {
    let Some(control) =
        control().filter(|control| control.watch == Watch::All && address > ZERO_SIZE_POINTER)
    else {
        return;
    };
    let Some(scratch) = local(&KERNEL_SCRATCH, program) else { return };
    let (key, class) =
        (BlockKey::new(AddressSpaceId::KERNEL, address), SizeClass::of_slab_request(size));
    accounting::classify_unsized_free(&key, class);
    let weight = sample(control.sampling, size, random(control.sampling));
    if weight == Weight(0) {
        return count_class(class, |c| &mut c.unrecorded);
    }
    let stack = scratch.capture(context, call_site);
    let epoch = control.epoch;
    scratch.block =
        Block { size, born: now(), stack, inherited: 0, weight, epoch, class, _pad: [0; 3] };
    if accounting::record(&KERNEL_BLOCKS, &key, &mut scratch.block, View::Kernel) {
        stream::allocated(&key, &scratch.block);
    }
}

#[inline(always)]
fn freed(address: u64) {
    let Some(control) =
        control().filter(|control| control.watch == Watch::All && address > ZERO_SIZE_POINTER)
    else {
        return;
    };
    let key = BlockKey::new(AddressSpaceId::KERNEL, address);
    if let Some(block) = entry(&KERNEL_BLOCKS, &key) {
        accounting::deduct(block, Fate::of(block, control.epoch));
        stream::freed(&key, block);
        records::remove(&KERNEL_BLOCKS, &key);
    } else {
        let _ = UNSIZED_FREES.insert(key, 0, 0);
    }
}

impl Scratch {
    #[inline(always)]
    fn capture(&mut self, context: &RawTracePointContext, call_site: u64) -> StackId {
        let buffer = self.addresses.as_mut_ptr().cast();
        // SAFETY: the buffer holds `DEPTH` words, and the helper takes the program's context.
        let bytes =
            unsafe { bpf_get_stack(context.as_ptr(), buffer, 8 * (DEPTH as u32 - 1), OWN_FRAMES) };
        if bytes <= 0 {
            return sites::lose(View::Kernel);
        }
        (self.hash, self.depth, self.call_site) = (StackHash::EMPTY, 0, call_site);
        let taken = bytes as u32 / 8;
        let mut this: *mut Self = self;
        // SAFETY: the callback has the signature that `bpf_loop` expects, and its context is a
        // pointer to a pointer to this scratch space, which outlives the loop.
        unsafe { bpf_loop(taken, add_frame as *mut c_void, (&raw mut this).cast(), 0) };

        let truncated = u64::from(taken) + OWN_FRAMES >= DEPTH as u64 - 1;
        match sites::admit(self.hash, self.depth as u32, truncated, View::Kernel) {
            Admission::Settled(stack) => stack,
            Admission::New(stack) => {
                for (index, chunk) in (0..).zip(&self.frames) {
                    if index * (CHUNK_FRAMES as u64) < self.depth {
                        let _ = FRAMES.insert(ChunkKey { stack, index }, chunk, 0);
                    }
                }
                stack
            }
        }
    }
}

extern "C" fn add_frame(index: u64, scratch: &mut &mut Scratch) -> u64 {
    let address = scratch.addresses[opaque(index) as usize % DEPTH];
    if address == scratch.call_site {
        (scratch.hash, scratch.depth, scratch.call_site) = (StackHash::EMPTY, 0, 0);
    }
    let frame = Frame::new(ModuleId::KERNEL, address.wrapping_sub(1));
    scratch.hash.add(frame.0);
    scratch.frames.as_flattened_mut()[scratch.depth as usize % DEPTH] = frame;
    scratch.depth += 1;
    0
}
