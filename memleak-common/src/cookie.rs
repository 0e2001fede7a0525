//! What a probe is told about the place where it sits.

/// The job of one probe site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Role {
    /// The start of a function that allocates or reallocates.
    Allocate = 0,
    /// The start of a function that frees `pointer`, perhaps told its `size`.
    Free = 1,
    /// A place that an allocating function without a return probe passes on its way out, with its
    /// result in `pointer`, or if that is not given in the return register.
    Exit = 2,
    /// The dynamic loader's hook for debuggers: the set of libraries is changing.
    Loader = 3,
    /// The start of a throw, or a jump to nowhere known, which abandons the thread's pending call.
    Throw = 4,
    /// Where an interpreter's function returns an [object](crate::object), or with
    /// [`Yields::Status`] leaves it on the interpreter's stack.
    NewObject = 5,
    /// The start of an interpreter's function that frees the object `pointer`, and with
    /// [`Yields::Status`] also the Perl value that only it refers to.
    FreeObject = 6,
}

impl Role {
    pub fn is_of_objects(self) -> bool {
        matches!(self, Self::NewObject | Self::FreeObject)
    }
}

/// Where an allocating function leaves its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Yields {
    /// It returns the block, or null.
    Pointer = 0,
    /// It returns 0 and stores the block through `pointer`, like `posix_memalign`.
    Status = 1,
    /// It resizes `pointer` in place and returns the size it reached, like `xallocx`.
    UsableSize = 2,
    /// It returns a new string, or null, like `strdup`. The string's length gives the size.
    String = 3,
}

/// A general register, as its index among the words of the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

/// One of the sixteen conditions that an x86 branch tests, by its number in the opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlagTest(pub u8);

impl FlagTest {
    pub fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }

    #[inline(always)]
    pub fn holds(self, flags: u64) -> bool {
        let bit = |index: u32| flags >> index & 1;
        let (carry, parity, zero, sign, overflow) = (bit(0), bit(2), bit(6), bit(7), bit(11));
        let less = sign ^ overflow;
        let unsigned = overflow | carry << 1 | zero << 2 | (carry | zero) << 3;
        let signed = sign | parity << 1 | less << 2 | (less | zero) << 3;
        (unsigned | signed << 4) >> (self.0 >> 1 & 7) & 1 != u64::from(self.0 & 1)
    }
}

/// A probe's cookie. Registers say where the arguments are at the probe site, which need not be
/// the function's first instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cookie {
    pub role: Role,
    pub yields: Yields,
    pub size: Option<Register>,
    /// Multiplies `size`, as in `calloc`.
    pub count: Option<Register>,
    /// The block to free or resize; with [`Yields::Status`], where the new one is stored.
    pub pointer: Option<Register>,
    /// In a function that frees, the chunk header, if it has been loaded by now. It shares its place
    /// in the word with `count`.
    pub header: Option<Register>,
    /// An exit that sits on a branch is one only when this holds.
    pub only_if: Option<FlagTest>,
    /// What to add to the stack pointer here to get the one that the caller will see on return.
    pub to_caller_sp: u16,
    /// The function has a return probe; otherwise its [`Role::Exit`] sites complete the call.
    pub return_probe: bool,
    /// The function never reaches another probed function, so an unsampled call needs no return.
    pub leaf: bool,
    /// The word before a block is a glibc chunk header.
    pub chunk_header: bool,
    /// The word before a block is the header of a slot of musl's allocator.
    pub slot_header: bool,
    /// The kernel single-steps the instruction here, at the price of a second trap.
    pub stepped: bool,
    /// The function may switch stacks, so its calls can interleave and end on another thread.
    pub may_switch: bool,
    /// Which of [`Counters::slot_hits`](crate::counters::Counters::slot_hits) counts this site.
    pub slot: u8,
}

impl Cookie {
    /// A cookie with no arguments and no flags.
    pub const fn new(role: Role) -> Self {
        Self {
            role,
            yields: Yields::Pointer,
            size: None,
            count: None,
            pointer: None,
            header: None,
            only_if: None,
            to_caller_sp: 0,
            return_probe: false,
            leaf: false,
            chunk_header: false,
            slot_header: false,
            stepped: false,
            may_switch: false,
            slot: 0,
        }
    }

    pub fn to_word(self) -> u64 {
        let register = |register: Option<Register>| register.map_or(0, |Register(index)| index + 1);
        let flags = u8::from(self.return_probe)
            | u8::from(self.leaf) << 1
            | u8::from(self.chunk_header) << 2
            | u8::from(self.stepped) << 3
            | self.only_if.map_or(0, |FlagTest(test)| test << 4);
        let [low, high] = self.to_caller_sp.to_le_bytes();
        let (size, count, pointer) =
            (register(self.size), register(self.count.or(self.header)), register(self.pointer));
        u64::from_le_bytes([
            self.role as u8
                | u8::from(self.may_switch) << 3
                | (self.yields as u8) << 4
                | u8::from(self.slot_header) << 6
                | u8::from(self.only_if.is_some()) << 7,
            self.slot,
            size,
            count,
            pointer,
            flags,
            low,
            high,
        ])
    }
}

/// A cookie as the probes read it: field by field, to keep it in one register.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CookieWord(pub u64);

impl CookieWord {
    #[inline(always)]
    fn byte(self, index: u32) -> u8 {
        (self.0 >> (8 * index)) as u8
    }

    #[inline(always)]
    fn register(self, index: u32) -> Option<Register> {
        self.byte(index).checked_sub(1).map(Register)
    }

    #[inline(always)]
    pub fn is(self, role: Role) -> bool {
        self.byte(0) & 7 == role as u8
    }

    #[inline(always)]
    pub fn may_switch(self) -> bool {
        self.byte(0) & 8 != 0
    }

    #[inline(always)]
    pub fn yields(self, yields: Yields) -> bool {
        self.byte(0) >> 4 & 3 == yields as u8
    }

    #[inline(always)]
    pub fn slot(self) -> u8 {
        self.byte(1)
    }

    #[inline(always)]
    pub fn size(self) -> Option<Register> {
        self.register(2)
    }

    #[inline(always)]
    pub fn count(self) -> Option<Register> {
        self.register(3)
    }

    /// Of a [`Role::Free`].
    #[inline(always)]
    pub fn header(self) -> Option<Register> {
        self.register(3)
    }

    #[inline(always)]
    pub fn pointer(self) -> Option<Register> {
        self.register(4)
    }

    #[inline(always)]
    pub fn only_if(self) -> Option<FlagTest> {
        (self.byte(0) >> 7 != 0).then_some(FlagTest(self.byte(5) >> 4))
    }

    #[inline(always)]
    pub fn return_probe(self) -> bool {
        self.byte(5) & 1 != 0
    }

    #[inline(always)]
    pub fn leaf(self) -> bool {
        self.byte(5) & 2 != 0
    }

    #[inline(always)]
    pub fn chunk_header(self) -> bool {
        self.byte(5) & 4 != 0
    }

    #[inline(always)]
    pub fn slot_header(self) -> bool {
        self.byte(0) & 64 != 0
    }

    #[inline(always)]
    pub fn stepped(self) -> bool {
        self.byte(5) & 8 != 0
    }

    #[inline(always)]
    pub fn to_caller_sp(self) -> u64 {
        self.0 >> 48
    }
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_flag_test_is_the_comparison_that_it_stands_for(a: u8, b: u8) {
            let (difference, overflow) = (a as i8).overflowing_sub(b as i8);
            let even = difference.count_ones() % 2 == 0;
            let flags = [(a < b, 0), (even, 2), (a == b, 6), (difference < 0, 7), (overflow, 11)];
            let flags = flags.iter().map(|&(set, bit)| u64::from(set) << bit).sum();
            let (less, at_most) = ((a as i8) < b as i8, a as i8 <= b as i8);
            let meanings = [overflow, a < b, a == b, a <= b, difference < 0, even, less, at_most];
            for (test, meaning) in (0..16).step_by(2).map(FlagTest).zip(meanings) {
                prop_assert_eq!((test.holds(flags), test.negated().holds(flags)), (meaning, !meaning));
            }
        }

        #[test]
        fn the_probes_read_what_was_written(
            registers in [option::of(0..32u8), option::of(0..32u8), option::of(0..32u8)],
            only_if in option::of((0..16u8).prop_map(FlagTest)),
            flags: [bool; 6],
            to_caller_sp: u16,
            slot: u8,
        ) {
            let [size, count, pointer] = registers.map(|index| index.map(Register));
            let [return_probe, leaf, chunk_header, slot_header, stepped, may_switch] = flags;
            let (role, yields) = (Role::Exit, Yields::Status);
            let word = CookieWord(Cookie {
                role, yields, size, count, pointer, header: None, only_if, to_caller_sp, return_probe, leaf, chunk_header, slot_header, stepped, may_switch, slot,
            }.to_word());
            prop_assert!(word.is(role) && word.yields(yields) && word.only_if() == only_if);
            prop_assert_eq!([word.size(), word.count(), word.pointer()], [size, count, pointer]);
            prop_assert_eq!([word.return_probe(), word.leaf(), word.chunk_header(), word.slot_header(), word.stepped(), word.may_switch()], flags);
            prop_assert_eq!((word.to_caller_sp(), word.slot()), (u64::from(to_caller_sp), slot));
            let frees = Cookie { header: count, ..Cookie::new(Role::Free) };
            prop_assert_eq!(CookieWord(frees.to_word()).header(), count);
        }
    }
}
