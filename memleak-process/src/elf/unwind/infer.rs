//! Works out unwind rules from the instructions themselves, for musl, which is built without
//! unwind data or frame pointers.
//!
//! Each block that nothing jumps to is supposed to start a function, or else to be
//! a case of the latest switch, and the stack pointer is followed along every path from there. The
//! supposition stands only if all paths agree where they meet and return with the frame undone.

use std::ops::Range;

use memleak_common::unwind::{Kind, Rule};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use crate::elf::arch::{Arch, Effect, Flow, Instruction, Target};
use crate::elf::code::Code;

/// Three times musl's.
const MAX_INSTRUCTIONS: usize = 300_000;
const MAX_PASSES: usize = 64;
const MAX_PADDING_INSTRUCTIONS: usize = 16;
/// How often the average instruction may be visited, failed suppositions included.
const MAX_VISITS: usize = 8;

/// Where the caller's registers are, before an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Frame {
    /// `cfa = sp + depth`, and the frame pointer was saved at `cfa - saved`.
    Sp { depth: i32, saved: Option<i32> },
    /// After `push %rbp; mov %rsp, %rbp`.
    Fp,
}

const AT_ENTRY: Frame = Frame::Sp { depth: 8, saved: None };

impl Frame {
    fn after(self, instruction: &Instruction, arch: &Arch) -> Option<Self> {
        let writes_fp = instruction.writes.contains(arch.frame_pointer);
        let Self::Sp { depth, saved } = self else {
            return Some(if writes_fp { AT_ENTRY } else { self });
        };
        let sets_up = Effect::Copy { to: arch.frame_pointer, from: arch.stack_pointer };
        if instruction.effect == sets_up && (depth, saved) == (16, Some(16)) {
            return Some(Self::Fp);
        }
        let depth = i32::try_from(i64::from(depth) - instruction.stack_change?).ok()?;
        let saves = instruction.effect == Effect::Push(arch.frame_pointer);
        let still_saved = saved.or(saves.then_some(depth)).filter(|&saved| saved <= depth);
        (depth >= 8 && (saved.is_some() || !writes_fp))
            .then_some(Self::Sp { depth, saved: still_saved })
    }

    fn rule(self) -> Option<Rule> {
        match self {
            Self::Fp => Rule::new(Kind::Fp, 16, -2, -1),
            Self::Sp { depth, saved } => {
                Rule::new(Kind::Sp, depth.into(), (saved.unwrap_or(0) / -8).try_into().ok()?, -1)
            }
        }
    }
}

/// Only for a machine whose calls push the return address. `gaps` are sorted.
pub fn spans(code: &Code, gaps: &[Range<u64>]) -> Vec<Span> {
    let instructions = gaps
        .iter()
        .flat_map(|gap| code.from(gap.start).take_while(|it| it.end <= gap.end))
        .take(MAX_INSTRUCTIONS)
        .collect();
    let Some(listing) = Listing::new(code.elf.arch, instructions) else { return Vec::new() };

    let mut spans: Vec<Span> = Vec::new();
    for (instruction, frame) in listing.instructions.iter().zip(listing.frames()) {
        let Some(rule) = frame.and_then(Frame::rule) else { continue };
        match spans.last_mut() {
            Some(last) if (last.code.end, last.rule) == (instruction.address, rule) => {
                last.code.end = instruction.end;
            }
            _ => spans.push(Span { code: instruction.address..instruction.end, rule }),
        }
    }
    spans
}

struct Listing<'a> {
    arch: &'a Arch,
    instructions: Vec<Instruction>,
    /// The index of the instruction that each calls or jumps to, if that is in the listing.
    targets: Vec<Option<usize>>,
    /// Whether a return can be reached from each.
    returns: Vec<bool>,
    /// Those followed by a function that is called, with only padding between.
    ends_function: FxHashSet<usize>,
}

impl<'a> Listing<'a> {
    fn new(arch: &'a Arch, instructions: Vec<Instruction>) -> Option<Self> {
        let target = |instruction: &Instruction| match instruction.flow {
            Flow::Jump(Target::Address(address))
            | Flow::Call(Target::Address(address))
            | Flow::Branch(address, _) => {
                instructions.binary_search_by_key(&address, |it| it.address).ok()
            }
            _ => None,
        };
        let targets: Vec<_> = instructions.iter().map(target).collect();
        let calls =
            instructions.iter().zip(&targets).filter(|(it, _)| matches!(it.flow, Flow::Call(_)));
        let ends_function = calls
            .filter_map(|(_, &callee)| {
                (0..callee?)
                    .rev()
                    .take(MAX_PADDING_INSTRUCTIONS)
                    .find(|&index| instructions[index].effect != Effect::Nothing)
            })
            .collect();
        let returns = vec![false; instructions.len()];
        let mut listing = Self { arch, instructions, targets, returns, ends_function };
        (0..MAX_PASSES).any(|_| !listing.spread_returns()).then_some(listing)
    }

    /// One pass backwards; true if it learned something. Code outside is taken to return.
    fn spread_returns(&mut self) -> bool {
        let mut changed = false;
        for index in (0..self.instructions.len()).rev() {
            let returns = !self.returns[index]
                && (self.leaves(index) || self.successors(index).any(|next| self.returns[next]));
            self.returns[index] |= returns;
            changed |= returns;
        }
        changed
    }

    fn leaves(&self, index: usize) -> bool {
        match self.instructions[index].flow {
            Flow::Return => true,
            Flow::Jump(_) | Flow::Branch(..) => self.targets[index].is_none(),
            Flow::Next | Flow::Call(_) | Flow::Stop => false,
        }
    }

    fn next(&self, index: usize) -> Option<usize> {
        let goes_on = match self.instructions[index].flow {
            Flow::Next | Flow::Branch(..) => true,
            Flow::Call(_) => {
                !self.ends_function.contains(&index)
                    && self.targets[index].is_none_or(|callee| self.returns[callee])
            }
            Flow::Jump(_) | Flow::Return | Flow::Stop => false,
        };
        let adjacent = self.instructions.get(index + 1)?.address == self.instructions[index].end;
        (goes_on && adjacent).then_some(index + 1)
    }

    fn jump_target(&self, index: usize) -> Option<usize> {
        self.targets[index].filter(|_| !matches!(self.instructions[index].flow, Flow::Call(_)))
    }

    fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        self.next(index).into_iter().chain(self.jump_target(index))
    }

    /// Blocks that nothing jumps to: functions, and the cases of switches.
    fn starts(&self) -> Vec<usize> {
        let jumped_to: FxHashSet<usize> =
            (0..self.instructions.len()).filter_map(|index| self.jump_target(index)).collect();
        let mut starts = Vec::new();
        let mut starts_block = true;
        for (index, instruction) in self.instructions.iter().enumerate() {
            let is_padding = instruction.effect == Effect::Nothing;
            if starts_block && !is_padding && !jumped_to.contains(&index) {
                starts.push(index);
            }
            starts_block = self.next(index).is_none() || starts_block && is_padding;
        }
        starts
    }

    fn frames(&self) -> Vec<Option<Frame>> {
        let mut known = vec![None; self.instructions.len()];
        let mut allowance = MAX_VISITS * self.instructions.len();
        let (mut switch, mut passed) = (None, 0);
        for start in self.starts() {
            let latest = (passed..start).rev().find(|&index| self.jumps_indirectly(index));
            (switch, passed) = (latest.map_or(switch, |index| known[index]), start);
            for frame in [Some(AT_ENTRY), switch].into_iter().flatten() {
                if let Some(frames) = self.follow(start, frame, &known, &mut allowance) {
                    frames.into_iter().for_each(|(index, frame)| known[index] = Some(frame));
                    // A new function ends the cases.
                    switch = switch.filter(|_| frame != AT_ENTRY);
                    break;
                }
            }
        }
        known
    }

    fn jumps_indirectly(&self, index: usize) -> bool {
        matches!(self.instructions[index].flow, Flow::Jump(Target::Register(_) | Target::Unknown))
    }

    /// `None` if supposing `frame` at `start` leads to a contradiction, or takes too many steps.
    fn follow(
        &self,
        start: usize,
        frame: Frame,
        known: &[Option<Frame>],
        allowance: &mut usize,
    ) -> Option<FxHashMap<usize, Frame>> {
        let mut frames = FxHashMap::default();
        let (mut confirmed, mut misaligned) = (false, false);
        let mut pending = vec![(start, frame)];
        while let Some((index, frame)) = pending.pop() {
            *allowance = allowance.checked_sub(1)?;
            if let Some(earlier) = known[index].or_else(|| frames.insert(index, frame)) {
                (earlier == frame).then_some(())?;
                confirmed |= known[index].is_some();
                continue;
            }
            let instruction = &self.instructions[index];
            match (instruction.flow, frame) {
                _ if self.jumps_indirectly(index) => {}
                (Flow::Call(_), Frame::Sp { depth, .. }) => misaligned |= depth % 16 != 0,
                _ if self.leaves(index) => confirmed = (frame == AT_ENTRY).then_some(true)?,
                _ => {}
            }
            let after = frame.after(instruction, self.arch)?;
            pending.extend(self.successors(index).map(|next| (next, after)));
        }
        // Code that never returns has only the calling convention's alignment to vouch for it.
        (confirmed || !misaligned).then_some(frames)
    }
}
