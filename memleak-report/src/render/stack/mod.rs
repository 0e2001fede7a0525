//! Stacks as people read them: frames with names, and only the frames that tell something.

mod label;
mod plumbing;

use std::cell::OnceCell;

use plumbing::FrameKind;
use rustc_hash::FxHashSet;

use crate::model::{Frame, Runtime, Site, Snapshot};
use crate::names::short_name;
use crate::units::printable;

/// Stands in for the stack of allocations that were counted without one.
pub const NO_STACK: &str = "[no stack recorded]";
/// Stands in for the frames outside those that were recorded.
pub const TRUNCATED: &str = "[truncated]";

/// What stands in for the part of a site's stack that is missing, if any is.
pub fn stand_in(site: &Site) -> Option<&'static str> {
    if site.stack.is_empty() { Some(NO_STACK) } else { site.truncated.then_some(TRUNCATED) }
}

pub struct Stacks<'a> {
    snapshot: &'a Snapshot,
    /// By frame, worked out on first use.
    kinds: Vec<OnceCell<FrameKind>>,
    functions: Vec<OnceCell<String>>,
    /// The interpreters that have source frames.
    walked: FxHashSet<Runtime>,
}

impl<'a> Stacks<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let frames = snapshot.frames.len();
        Self {
            snapshot,
            kinds: vec![OnceCell::new(); frames],
            functions: vec![OnceCell::new(); frames],
            walked: snapshot.frames.iter().filter_map(|frame| frame.interpreter).collect(),
        }
    }

    pub fn frame(&self, index: usize) -> &'a Frame {
        &self.snapshot.frames[index]
    }

    /// The function's short name, or else the module and offset.
    pub fn name(&self, index: usize) -> String {
        match self.function(index) {
            "" => self.address(index),
            function => printable(function),
        }
    }

    /// The short name; empty if there is none.
    fn function(&self, index: usize) -> &str {
        self.functions[index].get_or_init(|| {
            let function = self.frame(index).function.as_deref().unwrap_or_default();
            // A JIT's names are free text, and may have a file and a line in them.
            match self.module(index).as_deref() {
                Some("[jit]") => function.into(),
                _ if self.frame(index).interpreter.is_some() => function.into(),
                _ => short_name(function),
            }
        })
    }

    fn address(&self, index: usize) -> String {
        let Frame { offset, interpreter, .. } = self.frame(index);
        if let Some(interpreter) = interpreter {
            return format!("[{} code]", interpreter.name());
        }
        self.module(index).map_or_else(|| offset.to_string(), |module| format!("{module}+{offset}"))
    }

    /// The module's file name, without its directory.
    pub fn module(&self, index: usize) -> Option<String> {
        let path = &self.snapshot.modules.get(self.frame(index).module?)?.path;
        Some(printable(path.rsplit('/').next()?))
    }

    /// "src/session.c:31".
    pub fn source(&self, index: usize) -> Option<String> {
        let frame = self.frame(index);
        let file = printable(without_compiler_hash(frame.file.as_deref()?));
        Some(frame.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
    }

    /// What follows a frame's name: "src/session.c:31 [api+0x1a2b]". The offset tells apart calls
    /// that have no line, or share one.
    pub fn place(&self, index: usize) -> String {
        let frame = self.frame(index);
        let module = self.module(index).filter(|_| frame.function.is_some() && !frame.inlined);
        let parts = [
            self.source(index),
            module.map(|module| format!("[{}+{}]", module.trim_matches(['[', ']']), frame.offset)),
            frame.inlined.then(|| "(inlined)".into()),
            frame.guessed.then(|| "(guessed)".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// A site's stack from the library call that the program made, out to its `main` or its
    /// thread's function. A stack with none of the program's frames loses only the allocator's.
    /// Where a library calls back into the program, its frames are folded into the outermost.
    /// Among source frames, the interpreter's own are left out.
    pub fn telling(&self, site: &Site) -> Vec<usize> {
        let stack = self.without_ends(site);
        let is_program = |&index: &usize| self.kind(index) == FrameKind::Program;
        if !stack.iter().any(is_program) {
            return stack.to_vec();
        }
        let runs = stack.chunk_by(|inner, outer| !is_program(inner) && !is_program(outer));
        let outermost = runs.filter_map(|run| run.last().copied());
        outermost.filter(|&index| self.kind(index) != FrameKind::Interpreter).collect()
    }

    fn without_ends<'s>(&self, site: &'s Site) -> &'s [usize] {
        let is = |kind| move |index: &usize| self.kind(*index) == kind;
        let stack = &site.stack[..];
        let entry = stack.iter().position(is(FrameKind::Entry));
        let started = &stack[..entry.unwrap_or(stack.len())];
        let allocator = stack.iter().copied().take_while(is(FrameKind::Allocator)).count();
        let Some(first) = started.iter().position(is(FrameKind::Program)) else {
            return if allocator < started.len() { &started[allocator..] } else { stack };
        };
        let last = match entry {
            None if site.truncated => stack.len() - 1,
            _ => started.iter().rposition(is(FrameKind::Program)).unwrap_or(first),
        };
        &stack[first.saturating_sub(1).max(allocator)..=last]
    }

    /// The telling frames from the program's innermost; or, if that has no name, from the nearest
    /// caller in its module that has one.
    pub fn own(&self, site: &Site) -> Vec<usize> {
        let stack = self.telling(site);
        let first = stack.iter().position(|&index| self.kind(index) == FrameKind::Program);
        let stack = &stack[first.unwrap_or(0)..];
        let frames = stack.iter().map(|&index| self.frame(index));
        let mut near =
            frames.take_while(|frame| frame.module == self.frame(stack[0]).module).take(4);
        stack[near.position(|frame| frame.function.is_some()).unwrap_or(0)..].to_vec()
    }

    fn kind(&self, index: usize) -> FrameKind {
        *self.kinds[index].get_or_init(|| {
            let module = self.module(index).unwrap_or_default();
            match FrameKind::of(self.frame(index), self.function(index), &module) {
                FrameKind::Entry => FrameKind::Entry,
                _ if Runtime::of_module(&module).is_some_and(|it| self.walked.contains(&it)) => {
                    FrameKind::Interpreter
                }
                kind => kind,
            }
        })
    }

    /// The one frame that best stands for a site.
    pub fn headline(&self, site: &Site) -> String {
        self.own(site).first().map_or(NO_STACK.into(), |&index| self.name(index))
    }
}

/// Rust's standard library is under `/rustc/COMMIT/`, which exists nowhere.
fn without_compiler_hash(file: &str) -> &str {
    file.strip_prefix("/rustc/")
        .and_then(|rest| rest.split_once('/'))
        .map_or(file, |(_, rest)| rest)
}
