//! The stack table, which serves every view and process.

/// What is being traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum View {
    Heap,
    Mmap,
    Brk,
    Faults,
    Kernel,
}

impl View {
    pub const COUNT: usize = 5;
    pub const ALL: [Self; Self::COUNT] =
        [Self::Heap, Self::Mmap, Self::Brk, Self::Faults, Self::Kernel];

    pub fn name(self) -> &'static str {
        ["heap", "mmap", "brk", "faults", "kernel"][self as usize]
    }
}

/// Frames are stored this many to an entry, so that a short stack takes little memory.
pub const CHUNK_FRAMES: usize = 32;

plain! {
    /// The key of `SITES`: a hash of the frames, with the view in its low three bits.
    #[derive(PartialOrd, Ord)]
    pub struct StackId(pub u64);

    /// A mapped file, or one generation's anonymous code. 0 is the kernel.
    #[derive(PartialOrd, Ord)]
    pub struct ModuleId(pub u16);

    /// A place in the code: 48 bits of offset, 15 of module, and whether the way to it was guessed.
    /// The offset is the module's own virtual address of a byte inside the call instruction, or of
    /// the instruction that was interrupted.
    #[derive(PartialOrd, Ord)]
    pub struct Frame(pub u64);

    /// The value of `SITES`.
    pub struct Site {
        /// A second, independent hash of the frames, which exposes a collision of the first.
        pub check: u64,
        /// Heap and kernel: what is outstanding, and the most that ever was.
        pub bytes: u64,
        pub peak_bytes: u64,
        /// The blocks that have this stack, and the probes that are about to record one. From 0 it
        /// can become [`Site::RETIRED`].
        pub users: u64,
        pub depth: u32,
        pub truncated: u32,
    }

    /// The key of `FRAMES`.
    pub struct ChunkKey {
        pub stack: StackId,
        pub index: u64,
    }
}

/// The value of `FRAMES`, innermost first.
pub type Chunk = [Frame; CHUNK_FRAMES];

impl Site {
    /// The program is removing the stack, and no probe may use it.
    pub const RETIRED: u64 = 1 << 62;

    /// Probes that come too late still raise `users`.
    #[inline(always)]
    pub fn is_retired(users: u64) -> bool {
        users.cast_signed() >= Self::RETIRED.cast_signed()
    }
}

impl StackId {
    #[inline(always)]
    pub fn new(hash: u64, view: View) -> Self {
        Self((hash | 8) & !7 | view as u64)
    }

    /// Where a stack is stored if its first place is being cleared, or is another stack's.
    #[inline(always)]
    pub fn alternate(self) -> Self {
        Self(self.0 ^ 1 << 63)
    }

    /// The site of the blocks whose stack could not be stored.
    #[inline(always)]
    pub fn lost(view: View) -> Self {
        Self(16 | view as u64)
    }

    pub fn view(self) -> Option<View> {
        View::ALL.get(self.0 as usize & 7).copied()
    }
}

impl ModuleId {
    pub const KERNEL: Self = Self(0);
    /// An interpreter's code; the offset is the hash of a [`SourceFrame`](crate::source::SourceFrame).
    pub const SOURCE: Self = Self(0x7ffe);
    /// Code that was not described when it ran; the offset is its address.
    pub const UNKNOWN: Self = Self(0x7fff);
}

impl Frame {
    const OFFSET: u64 = (1 << 48) - 1;
    const GUESSED: u64 = 1 << 63;

    #[inline(always)]
    pub fn new(module: ModuleId, offset: u64) -> Self {
        Self(u64::from(module.0) << 48 | offset & Self::OFFSET)
    }

    #[inline(always)]
    pub fn with_guessed(self, guessed: bool) -> Self {
        Self(self.0 & !Self::GUESSED | u64::from(guessed) << 63)
    }

    #[inline(always)]
    pub fn module(self) -> ModuleId {
        ModuleId((self.0 >> 48) as u16 & 0x7fff)
    }

    pub fn offset(self) -> u64 {
        match self.module() {
            ModuleId::KERNEL => self.0 | !Self::OFFSET,
            _ => self.0 & Self::OFFSET,
        }
    }

    pub fn guessed(self) -> bool {
        self.0 & Self::GUESSED != 0
    }
}

/// Two independent hashes of a list of frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct StackHash {
    pub id: u64,
    pub check: u64,
}

impl StackHash {
    pub const EMPTY: Self = Self { id: 0x243f_6a88_85a3_08d3, check: 0x1319_8a2e_0370_7344 };

    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        let id = (self.id ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let check = self.check.wrapping_add(word).wrapping_mul(0xd6e8_feb8_6659_fd93);
        *self = Self { id: id ^ id >> 32, check: check ^ check >> 29 };
    }
}
