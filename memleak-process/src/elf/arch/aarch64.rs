//! AArch64, and what `arch/arm64/kernel/probes/decode-insn.c` makes of its instructions.
//!
//! Branches are decoded exactly. Of the rest, only enough to say which registers may change.

use memleak_common::cookie::Register;
use memleak_common::unwind::Kind;
use object::elf;

use super::{
    Arch, Call, Condition, Dwarf, Effect, Flow, Handling, Instruction, KnownStub, RegisterSet,
    Target,
};

/// `pt_regs` starts with x0 to x30, and then the stack pointer.
const SP: Register = Register(31);

pub static AARCH64: Arch = Arch {
    name: "aarch64",
    machine: elf::EM_AARCH64,
    decode,
    find_calls,
    arguments: &[Register(0), Register(1), Register(2), Register(3), Register(4), Register(5)],
    result: Register(0),
    stack_pointer: SP,
    frame_pointer: Register(29),
    call_pushes: 0,
    slot_relocations: [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_IRELATIVE],
    dwarf: Dwarf {
        vendor: gimli::Vendor::AArch64,
        stack_pointer: gimli::AArch64::SP,
        frame_pointer: gimli::AArch64::X29,
    },
    stubs: &[
        // mov x8, #SYS_rt_sigreturn; svc 0
        KnownStub { bytes: b"\x68\x11\x80\xd2\x01\0\0\xd4", kind: Kind::Signal },
        // A new thread in musl: blr x1; mov x8, #SYS_exit; svc 0
        KnownStub { bytes: b"\x20\0\x3f\xd6\xa8\x0b\x80\xd2\x01\0\0\xd4", kind: Kind::End },
    ],
};

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, lowest: u32, width: u32) -> u32 {
        self.0 >> lowest & ((1 << width) - 1)
    }

    fn signed(self, lowest: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - width)) as i32 >> (32 - width))
    }

    fn register(self, lowest: u32) -> Register {
        Register(self.field(lowest, 5) as u8)
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let words = bytes.as_chunks().0;
    let word = Word(u32::from_le_bytes(*words.first().filter(|_| address.is_multiple_of(4))?));
    let mut it = Instruction::plain(address, 4);
    if let Some(slot) = plt_slot(words, address) {
        (it.end, it.flow) = (address + 16, Flow::Jump(Target::Slot(slot)));
    } else if let Some(flow) = branch(word, address) {
        // The forms that authenticate a pointer are not simulated.
        let authenticates = word.is(0xfe00_0800, 0xd600_0800);
        it.handling = if authenticates { Handling::Refused } else { Handling::Emulated };
        it.flow = flow;
        if word.is(0xfe00_0000, 0xb400_0000) {
            it.effect = Effect::Test(word.register(0));
        }
    } else if word.is(0xffff_f01f, 0xd503_201f) {
        hint(word, &mut it);
    } else if word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000) {
        arithmetic(word, &mut it);
    } else if word.is(0x0a00_0000, 0x0800_0000) {
        load_or_store(word, &mut it);
    } else if word.is(0xffff_ffe0, 0xd53b_d040) {
        // mrs from the thread pointer
        it.writes = it.writes.with(word.register(0));
    } else if word.is(0xffff_0000, 0) || word.is(0xffe0_001f, 0xd420_0000) {
        // udf, brk
        (it.flow, it.handling) = (Flow::Stop, Handling::Refused);
    } else {
        (it.writes, it.stores) = (RegisterSet::ALL, true);
        if !word.is(0x0e00_0000, 0x0e00_0000) {
            it.handling = Handling::Refused;
        }
    }
    Some(it)
}

/// `adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; br x17`
fn plt_slot(words: &[[u8; 4]], address: u64) -> Option<u64> {
    let [adrp, ldr, _, br] = words.first_chunk()?.map(|word| Word(u32::from_le_bytes(word)));
    let pages = adrp.signed(5, 19) << 2 | i64::from(adrp.field(29, 2));
    let offset = (pages << 12) + 8 * i64::from(ldr.field(10, 12));
    (adrp.is(0x9f00_001f, 0x9000_0010) && ldr.is(0xffc0_03ff, 0xf940_0211) && br.0 == 0xd61f_0220)
        .then_some((address & !0xfff).wrapping_add_signed(offset))
}

fn find_calls(bytes: &[u8], address: u64) -> Vec<Call> {
    let words = bytes.as_chunks().0.iter().map(|&word| Word(u32::from_le_bytes(word)));
    let call = |(word, at)| match branch(word, at)? {
        Flow::Call(Target::Address(to)) | Flow::Jump(Target::Address(to)) => Some(Call { at, to }),
        _ => None,
    };
    words.zip((address..).step_by(4)).filter_map(call).collect()
}

fn branch(word: Word, address: u64) -> Option<Flow> {
    let to = |lowest, width| address.wrapping_add_signed(4 * word.signed(lowest, width));
    Some(match word.field(24, 8) {
        0x14..=0x17 => Flow::Jump(Target::Address(to(0, 26))),
        0x94..=0x97 => Flow::Call(Target::Address(to(0, 26))),
        0xb4 => Flow::Branch(to(5, 19), Condition::Zero),
        0xb5 => Flow::Branch(to(5, 19), Condition::NotZero),
        0x34 | 0x35 | 0x54 => Flow::Branch(to(5, 19), Condition::Other),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(to(5, 14), Condition::Other),
        0xd6 | 0xd7 => match word.field(21, 3) {
            0 => Flow::Jump(Target::Register(word.register(5))),
            1 => Flow::Call(Target::Register(word.register(5))),
            2 => Flow::Return,
            _ => return None,
        },
        _ => return None,
    })
}

fn hint(word: Word, it: &mut Instruction) {
    match word.field(5, 7) {
        // nop, bti
        0 | 32 | 34 | 36 | 38 => it.effect = Effect::Nothing,
        // Pointer authentication, of x30 or x17.
        7 | 8 | 10 | 12 | 14 | 24..=31 => {
            it.writes = it.writes.with(Register(30)).with(Register(17));
        }
        _ => it.handling = Handling::Refused,
    }
}

fn arithmetic(word: Word, it: &mut Instruction) {
    let to = word.register(0);
    it.writes = it.writes.with(to);
    // Register 31 is the stack pointer in these forms, unless they set flags; elsewhere it is zero.
    let add_immediate = word.is(0x3f00_0000, 0x1100_0000);
    let add_extended = word.is(0x3fe0_0000, 0x0b20_0000);
    let logic_immediate = word.is(0x1f80_0000, 0x1200_0000) && word.field(29, 2) != 3;
    if to == SP && (add_immediate || add_extended || logic_immediate) {
        let amount = i64::from(word.field(10, 12) << (12 * word.field(22, 1)));
        let sign = if word.field(30, 1) == 1 { -1 } else { 1 };
        it.stack_change = word.is(0xbf80_03e0, 0x9100_03e0).then_some(sign * amount);
    } else if word.is(0x1f00_0000, 0x1000_0000) {
        // adr, adrp
        it.handling = Handling::Emulated;
    } else if word.is(0xffe0_ffe0, 0xaa00_03e0) && to != SP && word.register(16) != SP {
        it.effect = Effect::Copy { to, from: word.register(16) };
    } else if word.is(0xffff_fc00, 0x9100_0000) {
        it.effect = Effect::Copy { to, from: word.register(5) };
    } else if word.is(0xff00_0000, 0x8b00_0000) {
        it.effect = Effect::Sum(to);
    }
}

fn load_or_store(word: Word, it: &mut Instruction) {
    let base = word.register(5);
    let pair = word.is(0x3a00_0000, 0x2800_0000);
    let unscaled = word.is(0x3b20_0000, 0x3800_0000);
    let single = unscaled || word.is(0x3b00_0000, 0x3900_0000) || word.is(0x3b20_0c00, 0x3820_0800);
    if !pair && !single {
        // Atomics, exclusives, literals and vector structures.
        (it.writes, it.stores, it.handling) = (RegisterSet::ALL, true, Handling::Refused);
        it.stack_change = (base != SP).then_some(0);
        return;
    }
    let vector = word.field(26, 1) == 1;
    let loads = word.field(22, if pair || vector { 1 } else { 2 }) != 0;
    it.stores = !loads && base != SP;
    if loads && !vector {
        it.writes = it.writes.with(word.register(0)).with(word.register(if pair { 10 } else { 0 }));
    }
    let written_back = if pair && word.field(23, 1) == 1 {
        Some(word.signed(15, 7) << (2 + if vector { word.field(30, 2) } else { word.field(31, 1) }))
    } else {
        (unscaled && word.field(10, 1) == 1).then(|| word.signed(12, 9))
    };
    if let Some(change) = written_back {
        it.writes = it.writes.with(base);
        it.stack_change = Some(if base == SP { change } else { 0 });
    }
}
