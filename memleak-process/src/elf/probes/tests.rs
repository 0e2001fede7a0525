//! Generated x86-64 functions, run by a small interpreter that knows nothing of the decoder.

use std::os::unix::fs::FileExt;

use memleak_common::cookie::{FlagTest, Register};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::allocators::{Signature, allocates, frees, resizes};
use super::*;
use crate::elf::file::{Symbol, Symbols};

/// Registers go by their numbers in the instruction set: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8.
const GENERAL: [u8; 8] = [0, 1, 2, 3, 5, 6, 7, 8];
const ARGUMENTS: [usize; 3] = [7, 6, 2];
const RSP: usize = 4;
const RBP: usize = 5;
/// The number of the register in each word of `pt_regs`.
const PT_REGS: [usize; 15] = [15, 14, 13, 12, 5, 3, 11, 10, 9, 8, 0, 1, 2, 6, 7];
/// Where [`of_code`] loads its code.
const CODE: u64 = 120;
const CALLER_SP: u64 = 0x7000_0000;

#[derive(Clone, Copy, Debug)]
enum Op {
    Endbr,
    Move(u8, u8),
    Move32(u8, u8),
    Exchange(u8, u8),
    Increment(u8),
    Test(u8),
    Test32(u8),
    Multiply(u8),
    /// From so many words below the address in the second register.
    Load(u8, u8, u8),
    Push(u8),
    Pop(u8),
    Reserve(u8),
    Align,
    Store(u8),
    LockedStore(u8),
    /// To that instruction or else the last, if the zero flag is as given; or always.
    Jump(usize, Option<bool>),
    Return,
}

fn op() -> impl Strategy<Value = Op> {
    let register = || select(&GENERAL[..]);
    let unary = select(vec![
        Op::Increment as fn(u8) -> Op,
        Op::Test,
        Op::Test32,
        Op::Multiply,
        Op::Push,
        Op::Pop,
        Op::Store,
        Op::LockedStore,
    ]);
    let binary = select(vec![Op::Move as fn(u8, u8) -> Op, Op::Move, Op::Move32, Op::Exchange]);
    prop_oneof![
        2 => select(vec![Op::Endbr, Op::Reserve(8), Op::Reserve(40), Op::Align, Op::Return]),
        2 => Just(Op::Test(7)),
        5 => (unary, register()).prop_map(|(op, register)| op(register)),
        5 => (binary, register(), register()).prop_map(|(op, to, from)| op(to, from)),
        3 => (register(), select(vec![7, 7, 6]), 1..3u8).prop_map(|(to, from, words)| Op::Load(to, from, words)),
        4 => (0..12usize, any::<Option<bool>>()).prop_map(|(to, when)| Op::Jump(to, when)),
    ]
}

fn encode(op: Op, displacement: impl Fn(usize) -> u8) -> Vec<u8> {
    let modrm = |wide: u8, opcode, rm: u8, reg: u8| {
        vec![0x40 | wide << 3 | reg >> 3 << 2 | rm >> 3, opcode, 0xc0 | (reg & 7) << 3 | rm & 7]
    };
    let store = |base: u8| vec![0x48 | base >> 3, 0xff, 0x40 | base & 7, 0];
    match op {
        Op::Endbr => vec![0xf3, 0x0f, 0x1e, 0xfa],
        Op::Move(to, from) => modrm(1, 0x89, to, from),
        Op::Move32(to, from) => modrm(0, 0x89, to, from),
        Op::Exchange(left, right) => modrm(1, 0x87, left, right),
        Op::Increment(register) => modrm(1, 0xff, register, 0),
        Op::Test(register) => modrm(1, 0x85, register, register),
        Op::Test32(register) => modrm(0, 0x85, register, register),
        Op::Multiply(register) => modrm(1, 0xf7, register, 4),
        Op::Load(to, from, words) => {
            vec![0x48 | to >> 3 << 2, 0x8b, 0x40 | (to & 7) << 3 | from, (8 * words).wrapping_neg()]
        }
        Op::Push(8) => vec![0x41, 0x50],
        Op::Push(register) => vec![0x50 + register],
        Op::Pop(register) => vec![0x40 | register >> 3, 0x58 | register & 7],
        Op::Reserve(bytes) => vec![0x48, 0x83, 0xec, bytes],
        Op::Align => vec![0x48, 0x83, 0xe4, 0xe0],
        Op::Store(base) => store(base),
        Op::LockedStore(base) => [vec![0xf0], store(base)].concat(),
        Op::Jump(to, None) => vec![0xeb, displacement(to)],
        Op::Jump(to, Some(zero)) => vec![0x75 - u8::from(zero), displacement(to)],
        Op::Return => vec![0xc3],
    }
}

/// The code, and where each instruction starts.
fn assemble(ops: &[Op]) -> (Vec<u8>, Vec<u64>) {
    let mut starts = vec![CODE];
    for &op in ops {
        starts.push(starts[starts.len() - 1] + encode(op, |_| 0).len() as u64);
    }
    let code = ops.iter().zip(&starts[1..]).flat_map(|(&op, end)| {
        encode(op, |to| starts[to.min(ops.len() - 1)].wrapping_sub(*end) as u8)
    });
    (code.collect(), starts)
}

/// The machine before an instruction runs.
#[derive(Clone, Copy)]
struct Moment {
    op: usize,
    registers: [u64; 16],
    zero: bool,
    has_stored: bool,
}

fn word_below(address: u64, words: u8) -> u64 {
    address.wrapping_sub(8 * u64::from(words)).rotate_left(17) ^ 0xfeed
}

/// Runs until the function returns or jumps to its entry, which is a call of its own.
fn run(ops: &[Op], arguments: [u64; 3]) -> Vec<Moment> {
    let mut registers = std::array::from_fn(|index| 0xdead_0000_0000 + index as u64);
    registers[RSP] = CALLER_SP - 8;
    ARGUMENTS.into_iter().zip(arguments).for_each(|(index, value)| registers[index] = value);
    let mut now = Moment { op: 0, registers, zero: false, has_stored: false };
    let mut moments = Vec::new();
    while moments.is_empty() || now.op != 0 && moments.len() < 100 {
        moments.push(now);
        let (op, r) = (ops[now.op], &mut now.registers);
        now.op += 1;
        match op {
            Op::Move(to, from) => r[to as usize] = r[from as usize],
            Op::Move32(to, from) => r[to as usize] = r[from as usize] & 0xffff_ffff,
            Op::Exchange(left, right) => r.swap(left as usize, right as usize),
            Op::Increment(it) => {
                (r[it as usize], now.zero) = (r[it as usize].wrapping_add(1), false)
            }
            Op::Test(it) => now.zero = r[it as usize] == 0,
            Op::Test32(it) => now.zero = r[it as usize] as u32 == 0,
            Op::Multiply(it) => {
                (r[0], r[2], now.zero) = (r[0].wrapping_mul(r[it as usize]), 3, true)
            }
            Op::Load(to, from, words) => r[to as usize] = word_below(r[from as usize], words),
            Op::Push(_) => r[RSP] -= 8,
            Op::Pop(it) => (r[it as usize], r[RSP]) = (r[RSP] ^ 0x5555, r[RSP] + 8),
            Op::Reserve(bytes) => (r[RSP], now.zero) = (r[RSP] - u64::from(bytes), false),
            Op::Align => (r[RSP], now.zero) = (r[RSP] & !31, false),
            Op::Store(_) | Op::LockedStore(_) => (now.has_stored, now.zero) = (true, true),
            Op::Jump(to, when) if when.is_none_or(|zero| zero == now.zero) => {
                now.op = to.min(ops.len() - 1);
            }
            Op::Jump(..) | Op::Endbr => {}
            Op::Return => break,
        }
    }
    moments
}

/// An x86-64 file that is one executable segment, with no sections or symbols.
fn of_code(code: &[u8]) -> Elf {
    let size = CODE + code.len() as u64;
    let identity = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    let header = [identity, 0, 3 | 62 << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 1];
    let segment = [1 | 5 << 32, 0, 0, 0, size, size, 4096];
    let words = header.into_iter().chain(segment).flat_map(u64::to_le_bytes);
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&words.chain(code.iter().copied()).collect::<Vec<_>>(), 0).unwrap();
    Elf::open(file).unwrap()
}

fn with_graph<T>(code: &[u8], then: impl FnOnce(&Elf, &Graph) -> T) -> T {
    let elf = of_code(code);
    let kind = SymbolKind::Function;
    let function = Symbol { address: CODE, size: code.len() as u64, kind, global: true };
    then(&elf, &Explorer::new(&elf, &Symbols::default()).explore(function))
}

fn place(code: &[u8], signature: Signature, return_probe: bool) -> Option<ProbePoint> {
    with_graph(code, |elf, graph| entry::place(elf.arch, graph, signature, return_probe))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_call_passes_the_probe_once_with_its_arguments(
        mut ops in prop::collection::vec(op(), 0..12),
        (signature, return_probe) in select(vec![
            (allocates(0), true),
            (allocates(1).times(0), true),
            (resizes(0, 2), true),
            (allocates(1), false),
            (frees(0), false),
        ]),
        arguments in [select(vec![0, 1 << 32, 0x1234_5678_9abc]), select(vec![0, 0x55_0000_0001]), select(vec![0, 0x66_0000_0002])],
    ) {
        ops.push(Op::Return);
        let (code, starts) = assemble(&ops);
        let Some((address, cookie)) = place(&code, signature, return_probe) else {
            prop_assert!(matches!(ops[0], Op::LockedStore(_) | Op::Return));
            return Ok(());
        };
        let point = starts.binary_search(&address).expect("the probe splits an instruction");
        prop_assert_eq!(cookie.stepped, !matches!(ops[point], Op::Push(_) | Op::Jump(..)));
        prop_assert!(!matches!(ops[point], Op::LockedStore(_)));
        prop_assert!(!return_probe || cookie.to_caller_sp == 8);

        let hits: Vec<_> = run(&ops, arguments).into_iter().filter(|it| it.op == point).collect();
        let frees_nothing = signature.role == Role::Free && arguments[0] == 0;
        prop_assert!(hits.len() == 1 || hits.is_empty() && frees_nothing, "{} hits", hits.len());
        for Moment { registers, has_stored, .. } in hits {
            let seen = [cookie.size, cookie.count, cookie.pointer]
                .map(|it| it.map(|Register(word)| registers[PT_REGS[word as usize]]));
            let passed = [signature.size, signature.count, signature.pointer]
                .map(|it| it.map(|position| arguments[position as usize]));
            prop_assert_eq!(seen, passed);
            prop_assert_eq!(registers[RSP] + u64::from(cookie.to_caller_sp), CALLER_SP);
            prop_assert!(!(has_stored && signature.pointer.is_some()));
        }
    }

    #[test]
    fn a_probe_point_after_the_header_has_it_in_the_register_that_it_names(
        mut ops in prop::collection::vec(op(), 0..12),
    ) {
        const BLOCK: u64 = 0x1234_5678_9ab0;
        ops.push(Op::Return);
        let (code, starts) = assemble(&ops);
        let point = with_graph(&code, |elf, graph| entry::place_after_header(elf.arch, graph, frees(0)));
        let Some((address, cookie)) = point else { return Ok(()) };
        let hits = run(&ops, [BLOCK, 0, 0]).into_iter().filter(|it| starts[it.op] == address);
        let seen: Vec<_> = hits.map(|Moment { registers, has_stored, .. }| {
            let read = |Register(word)| registers[PT_REGS[word as usize]];
            (cookie.pointer.map(read), cookie.header.map(read), has_stored)
        }).collect();
        prop_assert_eq!(seen, [(Some(BLOCK), Some(word_below(BLOCK, 1)), false)]);
    }

    #[test]
    fn each_return_passes_one_exit_with_its_result(
        mut ops in prop::collection::vec(op(), 1..12),
        size in select(vec![0, 1 << 32, 24]),
    ) {
        ops.push(Op::Return);
        let (code, starts) = assemble(&ops);
        let points = with_graph(&code, |elf, graph| {
            exits::find(elf.arch, graph, Epilogues::of(elf.arch, graph, CODE).as_ref()).unwrap()
        });
        let mut addresses: Vec<_> = points.iter().map(|point| point.0).collect();
        addresses.sort_unstable();
        prop_assert!(addresses.is_sorted_by(|a, b| a < b));

        let moments = run(&ops, [size, 7, 9]);
        let mut seen = Vec::new();
        for Moment { op, registers, zero, .. } in &moments {
            let passes = |test: FlagTest| test.holds(u64::from(*zero) << 6);
            let point = points.iter().find(|it| it.0 == starts[*op] && it.1.only_if.is_none_or(passes));
            seen.extend(point.map(|(_, exit)| {
                let result = exit.pointer.map_or(0, |Register(word)| PT_REGS[word as usize]);
                [registers[result], registers[RBP], registers[RSP] + u64::from(exit.to_caller_sp)]
            }));
        }
        let Moment { op, registers, .. } = moments[moments.len() - 1];
        if matches!(ops[op], Op::Return) {
            prop_assert_eq!(seen, [[registers[0], registers[RBP], registers[RSP] + 8]]);
        }
    }
}

#[test]
fn the_probe_moves_to_an_emulated_instruction_when_it_can() {
    let last = Op::Jump(usize::MAX, Some(true));
    for (ops, signature, expected) in [
        (vec![Op::Endbr, Op::Push(5)], allocates(0), 1),
        (vec![Op::Move(6, 7), Op::Increment(7), last], allocates(0), 2),
        (vec![Op::Increment(7), last], allocates(0), 0),
        (vec![Op::Reserve(8), Op::Push(3)], allocates(0), 0),
        (vec![Op::Reserve(8), Op::Push(3)], frees(0), 1),
        (vec![Op::Test(7), last, Op::Push(3)], frees(0), 2),
        (vec![Op::Test(7), last, Op::Store(7), Op::Push(3)], frees(0), 1),
    ] {
        let (code, starts) = assemble(&[&ops[..], &[Op::Return]].concat());
        let point = place(&code, signature, signature.role == Role::Allocate);
        assert_eq!(point.unwrap().0, starts[expected], "{ops:?}");
    }
}
