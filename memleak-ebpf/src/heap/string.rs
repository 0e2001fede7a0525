//! The size of a block that `strdup` or its like returned, which no argument gives.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use super::free::request_class;
use super::{Hit, Pending};
use crate::counters::count_class;
use crate::sampling::sample;
use crate::unwind::{CONTINUE, STOP};

const PIECE: u32 = 32 << 10;
/// A longer string is taken to end there, at about 1 MiB.
const MAX_PIECES: u32 = 32;

/// The helper that measures a string also copies it. Nothing reads the copy, so all threads share it.
#[map]
static STRING_COPY: Array<[u8; PIECE as usize]> = Array::with_max_entries(1, 0);

struct Measured<'a> {
    address: u64,
    /// So far, with a terminator. It is in a map value, which the verifier does not track.
    size: &'a mut u64,
}

/// Gives `call` the size of the string at `address`, and the weight to record it with.
#[inline(never)]
pub fn sample_by_length(hit: &Hit, call: &mut Pending, address: u64) {
    call.size = 1;
    let mut string = Measured { address, size: &mut call.size };
    // SAFETY: the callback has the signature that `bpf_loop` expects, and its context outlives the
    // loop. Linux 6.1's verifier would follow the rest of the probe once for each turn of a plain one.
    unsafe { bpf_loop(MAX_PIECES, add_piece as *mut c_void, (&raw mut string).cast(), 0) };
    call.weight = sample(hit.control.sampling, call.size, hit.random);
    if call.weight.0 == 0 {
        count_class(request_class(call.cookie, call.size), |c| &mut c.unrecorded);
    }
}

extern "C" fn add_piece(_: u64, string: &mut Measured) -> u64 {
    let Some(copy) = STRING_COPY.get_ptr_mut(0) else { return STOP };
    let rest = string.address.wrapping_add(*string.size - 1);
    // SAFETY: `copy` has `PIECE` bytes, and the helper checks the other address.
    let copied = unsafe { bpf_probe_read_user_str(copy.cast(), PIECE, rest as *const _) };
    // That count includes a terminator, whether or not the string has ended.
    *string.size += copied.max(1) as u64 - 1;
    if copied == i64::from(PIECE) { CONTINUE } else { STOP }
}
