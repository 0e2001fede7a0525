//! From an address to its module, offset and unwind rule.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use memleak_common::process::{AddressSpace, ListKey};
use memleak_common::stack::Frame;
use memleak_common::unwind::{Kind, PAGE_ROWS, Row, Rule};

use super::{CONTINUE, STOP};
use crate::maps::{MAPPINGS, ROWS, entry};
use crate::memory;

const CACHE_BITS: u32 = 15;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
/// An index that no list has.
const NOWHERE: u32 = u32::MAX;

type Callback = extern "C" fn(u64, &mut &mut Locator) -> u64;

/// Every thread shares the cache without a lock. The seal covers the other two words, so an entry
/// that was read half written is just a miss.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Cached {
    seal: u64,
    frame: Frame,
    rule: u64,
}

#[map]
static RULE_CACHE: Array<Cached> = Array::with_max_entries(1 << CACHE_BITS, 0);

#[inline(always)]
fn seal(key: u64, frame: Frame, rule: u64) -> u64 {
    key ^ frame.0.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ rule
}

#[repr(C)]
pub struct Locator {
    space: AddressSpace,
    /// The loader has run since the mappings were read.
    stale: u64,
    /// Keeps the cache's entries of each layout apart.
    salt: u64,
    /// A binary search for the last entry that starts at or before `wanted`, in `low..high`.
    wanted: u64,
    list: u32,
    low: u32,
    high: u32,
    frame: Frame,
    rule: Rule,
}

impl Locator {
    #[inline(always)]
    pub fn use_address_space(&mut self, space: Option<&AddressSpace>) {
        self.space = space.copied().unwrap_or(AddressSpace {
            layout: 0,
            mappings: 0,
            unloaded: 0,
            loads: 0,
            anchor: 0,
            interpreter: 0,
        });
    }

    #[inline(always)]
    pub fn note_loads(&mut self, loads: u32) {
        self.stale = u64::from(loads ^ self.space.loads);
        self.salt = (u64::from(self.space.layout) << 32 | u64::from(loads)).wrapping_mul(MIXER);
    }

    #[inline(always)]
    pub fn locate(&mut self, address: u64) -> Option<(Frame, Rule)> {
        let key = (address ^ self.salt).wrapping_mul(MIXER);
        let slot = RULE_CACHE.get_ptr_mut((key >> (64 - CACHE_BITS)) as u32)?;
        // SAFETY: an array's value lives as long as the program. Each word is read exactly once,
        // so the seal vouches for the values that are used.
        let (sealed, frame, rule) = unsafe {
            let Cached { seal, frame, rule } = &*slot;
            (
                (&raw const *seal).read_volatile(),
                (&raw const *frame).read_volatile(),
                (&raw const *rule).read_volatile(),
            )
        };
        if sealed == seal(key, frame, rule) {
            return Some((frame, Rule::from_word(rule)));
        }
        if !self.look_up(address) {
            return None;
        }
        let (frame, rule) = (self.frame, self.rule.to_word());
        // SAFETY: as above; a racing writer can only leave an entry whose seal does not match.
        unsafe {
            (*slot).seal = seal(key, frame, rule);
            (*slot).frame = frame;
            (*slot).rule = rule
        };
        Some((frame, self.rule))
    }

    /// Sets `frame` and `rule`, if `address` is in known code.
    #[inline(never)]
    fn look_up(&mut self, address: u64) -> bool {
        self.search(self.space.layout, self.space.mappings, address, halve_mappings);
        // Since the mappings were read, another library may have been loaded in this one's place.
        if !self.holds(self.low, self.stale != 0) {
            self.low = NOWHERE;
            self.repeat(self.space.unloaded, try_unloaded);
        }
        let Some(mapping) = entry(&MAPPINGS, &ListKey { list: self.list, index: self.low }) else {
            return false;
        };
        let offset = address.wrapping_sub(mapping.bias);
        self.frame = Frame::new(mapping.module, offset);
        self.search(mapping.module.0.into(), mapping.rows, offset, halve_rows);
        self.rule = match self.row(self.low) {
            Some(row) if u64::from(row.start) <= offset => row.rule,
            _ => Rule::bare(Kind::Missing),
        };
        true
    }

    /// Whether the mapping at `index` has the wanted address.
    #[inline(always)]
    fn holds(&self, index: u32, check_mark: bool) -> bool {
        entry(&MAPPINGS, &ListKey { list: self.list, index }).is_some_and(|mapping| {
            (mapping.start..mapping.end).contains(&self.wanted)
                && (!check_mark
                    || mapping.mark_address == 0
                    || memory::user(mapping.mark_address) == mapping.mark)
        })
    }

    #[inline(always)]
    fn search(&mut self, list: u32, length: u32, wanted: u64, halve: Callback) {
        (self.list, self.low, self.high, self.wanted) = (list, 0, length, wanted);
        self.repeat(u32::BITS, halve);
    }

    #[inline(always)]
    fn repeat(&mut self, times: u32, callback: Callback) {
        let mut context: *mut Self = self;
        // SAFETY: the callback has the signature that `bpf_loop` expects, and its context is a
        // pointer to a pointer to this locator, which outlives the loop.
        unsafe { bpf_loop(times, callback as *mut c_void, (&raw mut context).cast(), 0) };
    }

    #[inline(always)]
    fn halve(&mut self, start_of: impl FnOnce(&Self, u32) -> Option<u64>) -> u64 {
        let middle = self.low.wrapping_add(self.high) / 2;
        if middle == self.low {
            return STOP;
        }
        match start_of(self, middle) {
            Some(start) if start <= self.wanted => self.low = middle,
            _ => self.high = middle,
        }
        CONTINUE
    }

    #[inline(always)]
    fn row(&self, index: u32) -> Option<&Row> {
        let page = entry(&ROWS, &ListKey { list: self.list, index: index / PAGE_ROWS as u32 })?;
        Some(&page[memory::opaque(index.into()) as usize % PAGE_ROWS])
    }
}

extern "C" fn halve_mappings(_: u64, locator: &mut &mut Locator) -> u64 {
    locator.halve(|locator, index| {
        Some(entry(&MAPPINGS, &ListKey { list: locator.list, index })?.start)
    })
}

extern "C" fn try_unloaded(turn: u64, locator: &mut &mut Locator) -> u64 {
    let index = locator.space.mappings.wrapping_add(turn as u32);
    if !locator.holds(index, true) {
        return CONTINUE;
    }
    locator.low = index;
    STOP
}

extern "C" fn halve_rows(_: u64, locator: &mut &mut Locator) -> u64 {
    locator.halve(|locator, index| Some(locator.row(index)?.start.into()))
}
