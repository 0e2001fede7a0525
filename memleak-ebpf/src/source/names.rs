//! From a place in an interpreter's memory to a frame, whose names are kept in a table.
//!
//! A frame is the hash of its names and line, so it is the same in every process. That takes
//! copies, so a cache goes by the addresses and the last bytes of the names.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use memleak_common::source::lines::LineSearch;
use memleak_common::source::{
    CACHE_ENTRIES, Language, NAME_BYTES, Name, Scope, SourceFrame, Width,
};
use memleak_common::stack::{Frame, ModuleId, StackHash};

use crate::maps::sparse;
use crate::memory::{self, opaque};
use crate::unwind::{CONTINUE, STOP};

/// A line that lies further into its table stays unknown.
const MAX_TABLE_BYTES: u32 = 1 << 17;

#[map]
static SOURCE_FRAMES: HashMap<Frame, SourceFrame> = sparse(1);
/// Each entry is a frame and a seal, as in the cache of unwind rules.
#[map]
static SOURCE_CACHE: Array<[u64; 2]> = Array::with_max_entries(1, 0);

/// Some bytes of the target's.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text {
    pub address: u64,
    pub length: u32,
    pub width: Width,
}

impl Text {
    pub const NONE: Self = Self { address: 0, length: 0, width: Width::VARYING };
    /// The length of a text that ends with a zero byte.
    pub const TERMINATED: u32 = u32::MAX;

    /// Code that is freed leaves its addresses to other code, so they alone do not tell a text.
    #[inline(never)]
    fn add_to(&self, hash: &mut StackHash) {
        if self.address != 0 {
            let end = if self.length == Self::TERMINATED { 8 } else { self.length.into() };
            hash.add(self.address ^ u64::from(self.length) << 48);
            hash.add(memory::user(self.address.wrapping_add(end).wrapping_sub(8)));
        }
    }

    /// Of a long text it keeps the end, which in a path says more.
    #[inline(never)]
    fn copy_to(&self, name: &mut Name) {
        // SAFETY: a name is plain integers.
        *name = unsafe { core::mem::zeroed() };
        let bytes = name.bytes.as_mut_ptr().cast();
        let copied = if self.length == Self::TERMINATED {
            // SAFETY: the size is that of `bytes`, and the helper checks the source.
            unsafe { bpf_probe_read_user_str(bytes, NAME_BYTES as u32, self.address as _) - 1 }
        } else {
            let length = opaque(self.length.into()).min(NAME_BYTES as u64);
            let start = self.address.wrapping_add(u64::from(self.length) - length);
            name.is_cut = (start != self.address).into();
            // SAFETY: `length` is at most the size of `bytes`, and the helper checks the source.
            let error = unsafe { bpf_probe_read_user(bytes, length as u32, start as _) };
            if error == 0 { length as i64 } else { 0 }
        };
        (name.length, name.width) = (copied.max(0) as u16, self.width);
    }
}

/// Where a frame's names are.
#[repr(C)]
pub struct Place {
    pub language: Language,
    pub scope: Scope,
    /// With a table, the line that it starts from.
    pub line: u32,
    pub package: Text,
    pub function: Text,
    pub file: Text,
    /// CPython's line table, its version, and the instruction to look up there.
    pub table: Text,
    pub minor: u16,
    pub instruction: u32,
}

#[repr(C)]
pub struct Namer {
    key: StackHash,
    table: Text,
    /// The part of the table that is being read.
    word: u64,
    search: LineSearch,
    frame: Frame,
    named: SourceFrame,
}

impl Namer {
    #[inline(never)]
    pub fn frame(&mut self, place: &Place, interpreter: u32, stores: bool) -> Frame {
        self.key = StackHash::EMPTY;
        self.key.add(u64::from(place.line) << 32 | u64::from(place.instruction));
        self.key.add(u64::from(interpreter) << 32 | u64::from(place.scope.0));
        place.package.add_to(&mut self.key);
        place.function.add_to(&mut self.key);
        place.file.add_to(&mut self.key);
        place.table.add_to(&mut self.key);
        let Some(slot) = SOURCE_CACHE.get_ptr_mut(self.key.id as u32 % CACHE_ENTRIES) else {
            return Frame::new(ModuleId::SOURCE, 0);
        };
        // SAFETY: an array's value lives as long as the program. Each word is read exactly once,
        // and the seal shows whether they belong together.
        let [frame, seal] = unsafe { slot.read_volatile() };
        self.frame = Frame(frame);
        // The program removes the names of frames that no stack has.
        if seal != self.key.check ^ frame || stores && SOURCE_FRAMES.get_ptr(&self.frame).is_none()
        {
            self.copy(place);
            self.hash();
            if stores {
                let _ = SOURCE_FRAMES.insert(&self.frame, &self.named, BPF_NOEXIST.into());
            }
            // SAFETY: as above.
            unsafe { slot.write_volatile([self.frame.0, self.key.check ^ self.frame.0]) };
        }
        self.frame
    }

    #[inline(always)]
    fn copy(&mut self, place: &Place) {
        place.package.copy_to(&mut self.named.package);
        place.function.copy_to(&mut self.named.function);
        place.file.copy_to(&mut self.named.file);
        self.table = place.table;
        self.search = LineSearch::new(place.minor, place.line, place.instruction);
        self.repeat(place.table.length.min(MAX_TABLE_BYTES + 1), read_table);
        (self.named.language, self.named.scope) = (place.language, place.scope);
        self.named.line = self.search.line();
    }

    #[inline(always)]
    fn hash(&mut self) {
        self.word = 0;
        self.repeat(NAMED_WORDS as u32, hash_word);
        self.frame = Frame::new(ModuleId::SOURCE, self.word);
    }

    #[inline(always)]
    fn repeat(&mut self, times: u32, callback: extern "C" fn(u64, &mut &mut Self) -> u64) {
        let mut context: *mut Self = self;
        // SAFETY: the callback has the signature that `bpf_loop` expects, and its context is a
        // pointer to a pointer to this namer, which outlives the loop.
        unsafe { bpf_loop(times, callback as *mut c_void, (&raw mut context).cast(), 0) };
    }
}

const NAMED_WORDS: usize = size_of::<SourceFrame>() / 8;

extern "C" fn hash_word(index: u64, namer: &mut &mut Namer) -> u64 {
    let index = opaque(index) as usize;
    if index >= NAMED_WORDS {
        return STOP;
    }
    // SAFETY: `named` has that many words, no padding, and follows a word in its struct.
    let word = unsafe { (&raw const namer.named).cast::<u64>().add(index).read() };
    let mut hash = StackHash { id: namer.word, check: 0 };
    hash.add(word);
    namer.word = hash.id;
    CONTINUE
}

extern "C" fn read_table(index: u64, namer: &mut &mut Namer) -> u64 {
    if index.is_multiple_of(8) {
        let word = memory::present(namer.table.address.wrapping_add(index));
        let Some(word) = word.filter(|_| index < MAX_TABLE_BYTES.into()) else {
            namer.search = LineSearch::new(0, 0, 0);
            return STOP;
        };
        namer.word = word;
    }
    let byte = namer.word as u8;
    namer.word >>= 8;
    if namer.search.take(byte) { STOP } else { CONTINUE }
}
