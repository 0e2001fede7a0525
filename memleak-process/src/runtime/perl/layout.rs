//! Where Perl keeps things. The offsets are those of every 64-bit little-endian build.

/// A value's head: its body, its reference count and flags, and a word of data.
pub const HEAD: u64 = 24;
/// The first head of an arena is no value: it has the next arena and this number.
pub const ARENA_HEADS: u64 = 170;

/// The low byte of the flags. A free head has none of these.
pub const PV: u8 = 3;
pub const PVMG: u8 = 7;
pub const REGEXP: u8 = 8;
pub const PVGV: u8 = 9;
pub const PVLV: u8 = 10;
pub const PVAV: u8 = 11;
pub const PVHV: u8 = 12;
pub const PVCV: u8 = 13;
pub const PVFM: u8 = 14;
pub const PVIO: u8 = 15;
pub const PVOBJ: u8 = 16;

/// For each type, what `ref` calls it and the bytes that its body takes in an arena.
pub const TYPES: [(&str, u64); 17] = [
    ("SCALAR", 0),
    ("SCALAR", 0),
    ("SCALAR", 0),
    ("SCALAR", 16),
    ("INVLIST", 40),
    ("SCALAR", 24),
    ("SCALAR", 32),
    ("SCALAR", 48),
    ("REGEXP", 192),
    ("GLOB", 48),
    ("LVALUE", 80),
    ("ARRAY", 40),
    ("HASH", 32),
    ("CODE", 104),
    ("FORMAT", 104),
    ("IO", 136),
    ("OBJECT", 40),
];

/// The other flags.
pub const IS_REFERENCE: u32 = 0x800;
pub const IS_BLESSED: u32 = 0x10_0000;
pub const HASH_HAS_AUX: u32 = 0x200_0000;
pub const STRING_IS_CUT: u32 = 0x200_0000;
pub const HASH_SHARES_KEYS: u32 = 0x2000_0000;
pub const STRING_IS_SHARED: u32 = 0x1000_0000;
pub const ARRAY_IS_REAL: u32 = 0x4000_0000;
pub const REFERENCE_IS_WEAK: u32 = 0x8000_0000;
/// Of these two bits, a glob with slots has only the higher.
pub const GLOB_MASK: u32 = 0xc000;
pub const GLOB_HAS_SLOTS: u32 = 0x8000;

/// Fields of bodies.
pub const STASH: u64 = 0;
pub const MAGIC: u64 = 8;
pub const STRING_CAPACITY: u64 = 24;
pub const ARRAY_LAST: u64 = 16;
pub const ARRAY_MAX: u64 = 24;
pub const ARRAY_BLOCK: u64 = 32;
pub const HASH_KEYS: u64 = 16;
pub const HASH_MAX: u64 = 24;
pub const HASH_AUX: u64 = 32;
pub const AUX_BYTES: u64 = 56;
pub const AUX_NAME_COUNT: u64 = 28;
pub const GLOB_FLAGS: u64 = 16;
pub const OBJECT_FIELDS: u64 = 32;
pub const CODE_CONSTANT: u64 = 40;
pub const CODE_GLOB: u64 = 56;
pub const CODE_FILE: u64 = 64;
pub const CODE_PADS: u64 = 72;
pub const CODE_OUTSIDE: u64 = 80;
pub const CODE_FLAGS: u64 = 92;

pub const CODE_IS_NATIVE: u32 = 0x8;
pub const CODE_OUTSIDE_IS_WEAK: u32 = 0x10;
pub const CODE_RUNS_ONCE: u32 = 0x100;
pub const CODE_HOLDS_GLOB: u32 = 0x400;
/// With threads, each closure has a copy of its file's name.
pub const CODE_OWNS_FILE: u32 = 0x1000;

/// A sub's list of pads: the index of the last, their array, and two numbers.
pub const PAD_LIST: u64 = 24;

/// A hash's entry: the next, the key and the value.
pub const ENTRY: u64 = 24;

/// A glob's slots: the sigil, the offset, and the glob's flag for a slot that was imported.
pub const SLOTS: [(&str, u64, u64); 6] =
    [("$", 0, 0x10), ("@", 40, 0x20), ("%", 32, 0x40), ("&", 16, 0x80), ("*", 8, 0), ("*", 48, 0)];
pub const SLOT_HASH: u64 = 32;

/// `MAGIC`, which starts with the next.
pub const MAGIC_FLAGS: u64 = 19;
pub const MAGIC_OBJECT: u64 = 32;
pub const MAGIC_HOLDS_OBJECT: u8 = 2;

/// What differs between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// 36 for Perl 5.36.
    pub minor: u8,
    /// Whether a stash's name is in its body, rather than after its buckets.
    pub has_aux_in_body: bool,
}

impl Layout {
    pub const SUPPORTED: &str = "5.32 to 5.42";

    pub fn of(minor: u8) -> Option<Self> {
        (32..=42).contains(&minor).then_some(Self { minor, has_aux_in_body: minor >= 36 })
    }
}
