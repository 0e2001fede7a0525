//! x86-64, and what `arch/x86/kernel/uprobes.c` makes of its instructions.

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register as X86,
};
use memleak_common::cookie::{FlagTest, Register};
use memleak_common::unwind::Kind;
use object::elf;

use super::{
    Arch, Call, Condition, Dwarf, Effect, Flow, Handling, Instruction, KnownStub, RegisterSet,
    Target,
};

/// The words of `pt_regs`.
#[rustfmt::skip]
const PT_REGS: [X86; 20] = [
    X86::R15, X86::R14, X86::R13, X86::R12, X86::RBP, X86::RBX, X86::R11, X86::R10, X86::R9, X86::R8,
    X86::RAX, X86::RCX, X86::RDX, X86::RSI, X86::RDI, X86::None, X86::None, X86::None, X86::None,
    X86::RSP,
];
const RSP: Register = Register(19);

pub static X86_64: Arch = Arch {
    name: "x86_64",
    machine: elf::EM_X86_64,
    decode,
    find_calls,
    // rdi, rsi, rdx, rcx, r8, r9
    arguments: &[Register(14), Register(13), Register(12), Register(11), Register(9), Register(8)],
    result: Register(10),
    stack_pointer: RSP,
    frame_pointer: Register(4),
    call_pushes: 8,
    slot_relocations: [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_IRELATIVE],
    dwarf: Dwarf {
        vendor: gimli::Vendor::Default,
        stack_pointer: gimli::X86_64::RSP,
        frame_pointer: gimli::X86_64::RBP,
    },
    stubs: &[
        // mov $SYS_rt_sigreturn, %rax; syscall
        KnownStub { bytes: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", kind: Kind::Signal },
        // A new thread in musl: xor %ebp, %ebp; pop %rdi; call *%r9; mov %eax, %edi
        KnownStub { bytes: b"\x31\xed\x5f\x41\xff\xd1\x89\xc7", kind: Kind::End },
    ],
};

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    if bytes.starts_with(&[0, 0]) {
        return Some(zero_padding(bytes, address));
    }
    let decoded = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
    }
    let bytes = &bytes[..decoded.len()];
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&decoded);
    let writes = info
        .used_registers()
        .iter()
        .filter(|used| is_write(used.access()))
        .filter_map(|used| register(used.register().full_register()))
        .fold(RegisterSet::default(), RegisterSet::with);
    let flow = flow(&decoded);
    let enters_kernel = decoded.mnemonic() == Mnemonic::Syscall;
    Some(Instruction {
        address,
        end: decoded.next_ip(),
        flow,
        // iced numbers the conditions as the opcodes do, but from 1.
        taken_if: decoded
            .is_jcc_short_or_near()
            .then(|| FlagTest(decoded.condition_code() as u8 - 1)),
        handling: handling(&decoded, bytes),
        effect: effect(&decoded),
        writes: if enters_kernel { writes.with(X86_64.result) } else { writes },
        stack_change: match flow {
            Flow::Next if writes.contains(RSP) => stack_change(&decoded),
            _ => Some(0),
        },
        stores: enters_kernel
            || info.used_memory().iter().any(|at| is_write(at.access()) && at.base() != X86::RSP),
    })
}

fn find_calls(bytes: &[u8], address: u64) -> Vec<Call> {
    let call = |index: usize| {
        let distance = i32::from_le_bytes(*bytes[index + 1..].first_chunk()?);
        let at = address + index as u64;
        Some(Call { at, to: (at + 5).wrapping_add_signed(distance.into()) })
    };
    memchr::memchr2_iter(0xe8, 0xe9, bytes).filter_map(call).collect()
}

/// Read as instructions, an odd number of zeros would swallow the start of what follows them.
fn zero_padding(bytes: &[u8], address: u64) -> Instruction {
    let length = bytes.iter().position(|&byte| byte != 0).unwrap_or(2);
    let padding = Instruction::plain(address, length as u64);
    Instruction {
        flow: Flow::Stop,
        handling: Handling::Refused,
        effect: Effect::Nothing,
        ..padding
    }
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// `None` unless it is one of the sixteen 64-bit registers.
fn register(register: X86) -> Option<Register> {
    let index = PT_REGS.iter().position(|&word| word == register && word != X86::None)?;
    Some(Register(index as u8))
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let target = match decoded.op0_kind() {
        OpKind::NearBranch64 => Target::Address(decoded.near_branch_target()),
        OpKind::Memory if decoded.is_ip_rel_memory_operand() => {
            Target::Slot(decoded.ip_rel_memory_address())
        }
        _ => register(decoded.op0_register()).map_or(Target::Unknown, Target::Register),
    };
    let condition = match decoded.mnemonic() {
        Mnemonic::Je => Condition::Zero,
        Mnemonic::Jne => Condition::NotZero,
        Mnemonic::Hlt => return Flow::Stop,
        Mnemonic::Syscall => return Flow::Next,
        _ => Condition::Other,
    };
    match (decoded.flow_control(), target) {
        (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => Flow::Jump(target),
        (FlowControl::Call | FlowControl::IndirectCall, _) => Flow::Call(target),
        (FlowControl::Return, _) => Flow::Return,
        (FlowControl::Interrupt | FlowControl::Exception, _) => Flow::Stop,
        (_, Target::Address(address)) => Flow::Branch(address, condition),
        _ => Flow::Next,
    }
}

fn handling(decoded: &iced_x86::Instruction, bytes: &[u8]) -> Handling {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, opcode) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    // `lock` and the four old segment overrides, `notrack` among them. Vector encodings are not
    // all refused, but the kernel mistakes some of them for other instructions.
    if prefixes.iter().any(|byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0xf0))
        || decoded.encoding() != EncodingKind::Legacy
        || decoded.is_privileged()
        || matches!(decoded.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
        || decoded.mnemonic() == Mnemonic::Syscall
        || decoded.op0_register() == X86::SS
    {
        return Handling::Refused;
    }
    // Before Linux 7.2 a probed call leaves a wrong shadow stack, and its return is then fatal. Any
    // process may turn shadow stacks on while it is traced.
    if matches!(decoded.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
        return Handling::Refused;
    }
    match (prefixes, opcode) {
        ([] | [0x41], [0x50..=0x57]) | ([], [0x90]) => Handling::Emulated,
        // The kernel takes every 0x90 for a `nop`, even `xchg %eax, %r8d`.
        (_, [0x90]) => Handling::Refused,
        (_, [0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..]) => {
            if prefixes.contains(&0x66) { Handling::Refused } else { Handling::Emulated }
        }
        // `loop` and `jrcxz`: a step would add the displacement to the copy's address.
        (_, [0xe0..=0xe3, ..]) => Handling::Refused,
        _ => Handling::Stepped,
    }
}

fn effect(decoded: &iced_x86::Instruction) -> Effect {
    match (decoded.mnemonic(), register(decoded.op0_register()), register(decoded.op1_register())) {
        (Mnemonic::Nop | Mnemonic::Endbr64, ..) => Effect::Nothing,
        (Mnemonic::Mov, Some(to), Some(from)) => Effect::Copy { to, from },
        (Mnemonic::Mov, Some(to), None) if let Some(from) = word_below(decoded) => {
            Effect::LoadBelow { to, from }
        }
        (Mnemonic::Test, Some(left), Some(right)) if left == right => Effect::Test(left),
        (Mnemonic::Add, Some(to), Some(_)) => Effect::Sum(to),
        (Mnemonic::Push, Some(pushed), _) => Effect::Push(pushed),
        _ => Effect::Other,
    }
}

/// The register in a source operand of the form `-8(%register)`.
fn word_below(decoded: &iced_x86::Instruction) -> Option<Register> {
    let plain = decoded.op1_kind() == OpKind::Memory
        && decoded.memory_index() == X86::None
        && !decoded.has_segment_prefix();
    register(decoded.memory_base())
        .filter(|_| plain && decoded.memory_displacement64().cast_signed() == -8)
}

/// Of an instruction that writes the stack pointer.
fn stack_change(decoded: &iced_x86::Instruction) -> Option<i64> {
    let immediate = || decoded.immediate(1) as i64;
    match decoded.code() {
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => Some(-immediate()),
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Some(immediate()),
        _ if decoded.mnemonic() == Mnemonic::Pop && decoded.op0_register() == X86::RSP => None,
        _ => Some(decoded.stack_pointer_increment().into()).filter(|&change| change != 0),
    }
}
