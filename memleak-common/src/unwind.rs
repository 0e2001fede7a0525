//! One step up a stack. The probes run this code, and the tests run it on the host.

/// Rows are stored this many to an entry of `ROWS`.
pub const PAGE_ROWS: usize = 256;

/// How to find the canonical frame address (CFA), which is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// There is no unwind data here; a frame-pointer step may be tried.
    Missing = 0,
    /// `cfa = sp + offset`
    Sp = 1,
    /// `cfa = fp + offset`
    Fp = 2,
    /// `cfa = *(fp + offset)`, and the caller's `fp = *fp`: a frame that realigned its stack.
    FpDeref = 3,
    /// `cfa = *(sp + offset) + 8`: hand-written code that saved its stack pointer.
    SpDeref = 4,
    /// `cfa = sp + 8`, or `sp + 16` when `(pc & 15) >= offset`: an x86-64 PLT entry.
    Plt = 5,
    /// The kernel's signal frame lies at `sp`, and holds the interrupted registers.
    Signal = 6,
    /// The outermost frame.
    End = 7,
    /// The unwind data says something that a rule cannot.
    Unsupported = 8,
}

plain! {
    /// How to get from one instruction's registers to its caller's.
    pub struct Rule {
        /// The offset in the upper 28 bits, the [`Kind`] in the lower 4.
        cfa: i32,
        /// The caller's `fp = *(cfa + 8 * fp_slot)`; 0 if the register is unchanged.
        pub fp_slot: i16,
        /// `pc = *(cfa + 8 * ra_slot)`; 0 if it is still in the link register.
        pub ra_slot: i16,
    }

    /// A rule, which holds from the module's virtual address `start` up to the next row's.
    pub struct Row {
        pub start: u32,
        pub rule: Rule,
    }
}

/// The value of `ROWS`.
pub type RowPage = [Row; PAGE_ROWS];

impl Rule {
    /// A rule of a kind that needs no offsets.
    #[inline(always)]
    pub const fn bare(kind: Kind) -> Self {
        Self { cfa: kind as i32, fp_slot: 0, ra_slot: 0 }
    }

    /// `None` if the offset is too large to store.
    pub fn new(kind: Kind, offset: i64, fp_slot: i16, ra_slot: i16) -> Option<Self> {
        let cfa = i32::try_from(offset.checked_mul(16)?).ok()? | kind as i32;
        Some(Self { cfa, fp_slot, ra_slot })
    }

    #[inline(always)]
    pub fn to_word(self) -> u64 {
        zerocopy::transmute!(self)
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        zerocopy::transmute!(word)
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.cfa & 15 == kind as i32
    }

    #[inline(always)]
    pub fn offset(self) -> i64 {
        i64::from(self.cfa >> 4)
    }
}

/// The registers that unwinding follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, on a machine that has one, in a frame that was interrupted; else 0.
    pub lr: u64,
}

/// The outcome of [`step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    /// The registers are the caller's, and `pc` is a return address.
    Called,
    /// The same, but by the frame pointer: believe it only if `pc` is in executable memory.
    Guessed,
    /// The registers are those of code that a signal interrupted at `pc`.
    Interrupted,
    /// That was the outermost frame.
    End,
    /// The caller cannot be found.
    Lost,
}

/// Where the kernel's signal frame keeps registers, from the stack pointer in the trampoline.
#[derive(Clone, Copy)]
pub struct SignalFrame {
    pc: u64,
    sp: u64,
    fp: u64,
    lr: Option<u64>,
}

impl SignalFrame {
    /// `ucontext.uc_mcontext` starts at 40.
    pub const X86_64: Self = Self { fp: 40 + 10 * 8, sp: 40 + 15 * 8, pc: 40 + 16 * 8, lr: None };
    /// After 128 bytes of `siginfo`, `uc_mcontext.regs` starts at 184.
    pub const AARCH64: Self =
        Self { fp: 312 + 29 * 8, lr: Some(312 + 30 * 8), sp: 312 + 31 * 8, pc: 312 + 32 * 8 };
}

/// A frame pointer further than this above the stack pointer is taken for some other value.
const LARGEST_GUESSED_FRAME: u64 = 256 << 10;

/// Moves `registers` to the caller's frame. `read` gives the word at an address of the stack.
#[inline(always)]
pub fn step(
    rule: Rule,
    signal: SignalFrame,
    registers: &mut Registers,
    read: impl FnMut(u64) -> Option<u64>,
) -> Step {
    try_step(rule, signal, registers, read).unwrap_or(Step::Lost)
}

#[inline(always)]
fn try_step(
    rule: Rule,
    signal: SignalFrame,
    registers: &mut Registers,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    let Registers { pc, sp, fp, lr } = *registers;
    let slot = |cfa: u64, slot: i16| cfa.wrapping_add_signed(8 * i64::from(slot));
    let (mut fp_slot, mut ra_slot, mut outcome) = (rule.fp_slot, rule.ra_slot, Step::Called);
    let mut caller_fp = fp;

    let cfa = if rule.is(Kind::Sp) {
        sp.wrapping_add_signed(rule.offset())
    } else if rule.is(Kind::Fp) {
        fp.wrapping_add_signed(rule.offset())
    } else if rule.is(Kind::End) {
        return Some(Step::End);
    } else if rule.is(Kind::Missing) {
        // Entry points clear the frame pointer, but so may any code that uses it for data.
        if fp % 8 != 0 || fp.wrapping_sub(sp) > LARGEST_GUESSED_FRAME {
            return None;
        }
        (fp_slot, ra_slot, outcome) = (-2, -1, Step::Guessed);
        fp.wrapping_add(16)
    } else if rule.is(Kind::FpDeref) {
        caller_fp = read(fp)?;
        read(fp.wrapping_add_signed(rule.offset()))?
    } else if rule.is(Kind::SpDeref) {
        read(sp.wrapping_add_signed(rule.offset()))?.wrapping_add(8)
    } else if rule.is(Kind::Plt) {
        sp.wrapping_add(if (pc & 15) as i64 >= rule.offset() { 16 } else { 8 })
    } else if rule.is(Kind::Signal) {
        *registers = Registers {
            fp: read(sp.wrapping_add(signal.fp))?,
            sp: read(sp.wrapping_add(signal.sp))?,
            pc: read(sp.wrapping_add(signal.pc))?,
            lr: match signal.lr {
                Some(lr) => read(sp.wrapping_add(lr))?,
                None => 0,
            },
        };
        return Some(Step::Interrupted);
    } else {
        return None;
    };

    // Only a function that left its return address in the link register can have an empty frame.
    if cfa < sp || (cfa == sp && ra_slot != 0) {
        return None;
    }
    // An epilogue that has popped the frame pointer often still names its old slot.
    if fp_slot != 0 && slot(cfa, fp_slot) >= sp {
        caller_fp = read(slot(cfa, fp_slot))?;
    }
    let return_address = if ra_slot == 0 { lr } else { read(slot(cfa, ra_slot))? };
    if return_address == 0 {
        // Coroutine libraries and some runtimes end their stacks with a null return address.
        return (outcome == Step::Called && ra_slot != 0).then_some(Step::End);
    }
    *registers = Registers { pc: return_address, sp: cfa, fp: caller_fp, lr: 0 };
    Some(outcome)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn run(rule: Rule, registers: &mut Registers, memory: &HashMap<u64, u64>) -> Step {
        step(rule, SignalFrame::X86_64, registers, |address| memory.get(&address).copied())
    }

    #[test]
    fn a_signal_frame_leads_to_the_interrupted_registers_on_any_stack() {
        let memory = HashMap::from([(0x9078, 0x1100), (0x90a0, 0x1000), (0x90a8, 0x42)]);
        let mut registers = Registers { sp: 0x9000, ..Default::default() };
        assert_eq!(run(Rule::bare(Kind::Signal), &mut registers, &memory), Step::Interrupted);
        assert_eq!(registers, Registers { pc: 0x42, sp: 0x1000, fp: 0x1100, lr: 0 });
    }

    #[test]
    fn a_guess_must_move_up_the_same_stack() {
        let sp = 0x10_0000;
        for (fp, expected) in [
            (sp + 64, Step::Guessed),
            (sp - 64, Step::Lost),
            (sp + 65, Step::Lost),
            (sp + (8 << 20), Step::Lost),
        ] {
            let memory = HashMap::from([(fp, 1), (fp + 8, 2)]);
            let mut registers = Registers { sp, fp, ..Default::default() };
            assert_eq!(run(Rule::bare(Kind::Missing), &mut registers, &memory), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Builds a stack call by call, as a machine would, and walks it back.
        #[test]
        fn unwinding_undoes_the_calls(frames in prop::collection::vec((0..4u8, 0..9000u64), 1..40)) {
            let mut memory = HashMap::new();
            let mut now = Registers { pc: 1, sp: 0x7000_0000, fp: 7, lr: 0 };
            let mut calls = Vec::new();
            for (shape, words) in frames {
                let (cfa, caller) = (now.sp, now);
                memory.extend([(cfa - 8, caller.pc), (cfa - 16, caller.fp)]);
                now.pc += 1;
                now.sp = cfa - 64 - 8 * words;
                let size = (cfa - now.sp) as i64;
                let rule = match shape {
                    0 => Rule::new(Kind::Sp, size, 0, -1),
                    1 => {
                        now.fp = words;
                        Rule::new(Kind::Sp, size, -2, -1)
                    }
                    2 => {
                        now.fp = cfa - 16;
                        Rule::new(Kind::Fp, 16, -2, -1)
                    }
                    _ => {
                        now.fp = cfa - 48;
                        memory.extend([(now.fp, caller.fp), (now.fp - 8, cfa)]);
                        Rule::new(Kind::FpDeref, -8, 0, -1)
                    }
                };
                calls.push((rule.unwrap(), caller));
            }
            for (rule, caller) in calls.into_iter().rev() {
                prop_assert_eq!(run(rule, &mut now, &memory), Step::Called);
                prop_assert_eq!(now, caller);
            }
        }
    }
}
