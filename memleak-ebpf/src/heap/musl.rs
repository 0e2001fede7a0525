//! The size of a block of musl's allocator (1.2.1 and later), from its headers.
//!
//! musl moves a block within its slot at each reuse, so the next allocation at the same address
//! comes too late to tell the size of a freed one.

use crate::memory::{opaque, user};

const UNIT: u64 = 16;
/// A slot's last bytes are the next slot's header.
const NEXT_HEADER: u64 = 4;
/// Spare bytes up to this many are counted in the header, and more at the slot's end.
const MAX_SPARE_IN_HEADER: u64 = 4;

/// The length of a slot in each size class, in units.
static SLOT_UNITS: [u16; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146,
    170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730,
    3276, 4095, 4680, 5460, 6552, 8191,
];

/// What was asked for when the live block at `address` was allocated.
#[inline(always)]
pub fn requested_size(address: u64) -> Option<u64> {
    Some(size_or_negative(address)).filter(|size| size.cast_signed() >= 0)
}

/// A BPF function returns one word.
#[inline(never)]
fn size_or_negative(address: u64) -> u64 {
    let header = user(address.wrapping_sub(8));
    let (is_far, slot, spare) = (header >> 32 & 0xff != 0, header >> 40 & 31, header >> 45 & 7);
    let units_in = if is_far { header & 0xffff_ffff } else { header >> 48 };
    let first_slot = address.wrapping_sub(units_in * UNIT);

    // A group of slots and its descriptor point to each other.
    let group = first_slot.wrapping_sub(UNIT);
    let descriptor = user(group);
    if user(descriptor.wrapping_add(16)) != group {
        return u64::MAX;
    }
    let shape = user(descriptor.wrapping_add(32));
    let (last_slot, class, mapped) = (shape & 31, shape >> 6 & 63, shape & !4095);
    let length = match SLOT_UNITS.get(opaque(class) as usize) {
        Some(&units) if last_slot != 0 || mapped == 0 => u64::from(units) * UNIT,
        _ => mapped.wrapping_sub(UNIT),
    };

    let end = first_slot.wrapping_add(length.wrapping_mul(slot + 1)).wrapping_sub(NEXT_HEADER);
    let spare =
        if spare > MAX_SPARE_IN_HEADER { user(end.wrapping_sub(4)) & 0xffff_ffff } else { spare };
    end.wrapping_sub(spare).wrapping_sub(address)
}
