//! Signal trampolines and the starts of programs and threads, where they have no unwind data.

use std::ops::Range;

use memleak_common::unwind::{Kind, Rule};

use super::Span;
use crate::elf::arch::{Effect, Flow};
use crate::elf::code::Code;

/// Code without unwind data is searched up to this many bytes a file.
const MAX_SEARCHED: u64 = 8 << 20;
/// Smaller gaps are the padding between functions.
const MIN_GAP_BYTES: u64 = 16;
const MAX_START_INSTRUCTIONS: usize = 40;
const MAX_STUBS: usize = 64;

pub fn find(code: &Code, gaps: &[Range<u64>]) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut allowance = MAX_SEARCHED;
    for gap in gaps {
        if gap.contains(&code.elf.entry) {
            spans.extend(program_start(code, gap.end));
        }
        let Some(rest) = code.elf.code_from(gap.start) else { continue };
        let size = (gap.end - gap.start).min(rest.size).min(allowance);
        // The vDSO's trampoline is a short gap of its own, at the end of the code.
        if size < MIN_GAP_BYTES && size < rest.size || spans.len() >= MAX_STUBS {
            continue;
        }
        allowance -= size;
        let bytes = code.elf.reader.read(rest.offset, size).unwrap_or_default();
        for stub in code.elf.arch.stubs {
            let length = stub.bytes.len();
            let found = bytes.windows(length).position(|window| window == stub.bytes);
            spans.extend(found.map(|skip| {
                // A return address is looked up less one, and a trampoline's is its first byte.
                let before = usize::from(stub.kind == Kind::Signal).min(skip);
                let start = gap.start + (skip - before) as u64;
                Span { code: start..start + (before + length) as u64, rule: Rule::bare(stub.kind) }
            }));
        }
    }
    spans
}

/// The entry point up to its last call, if it acts as one: it passes on the stack that the kernel
/// made, and runs straight on without returning. A library's `e_entry` may be any function.
fn program_start(code: &Code, limit: u64) -> Option<Span> {
    let (arch, entry) = (code.elf.arch, code.elf.entry);
    let (mut passes_stack, mut last_call) = (false, None);
    for instruction in
        code.from(entry).take(MAX_START_INSTRUCTIONS).take_while(|it| it.end <= limit)
    {
        passes_stack |= last_call.is_none()
            && instruction.effect
                == Effect::Copy { to: arch.arguments[0], from: arch.stack_pointer };
        match instruction.flow {
            Flow::Next => {}
            Flow::Call(_) => last_call = Some(instruction.end),
            Flow::Jump(_) | Flow::Stop => break,
            Flow::Branch(..) | Flow::Return => return None,
        }
    }
    let end = last_call.filter(|_| passes_stack)?;
    Some(Span { code: entry..end, rule: Rule::bare(Kind::End) })
}
