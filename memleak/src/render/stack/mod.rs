//! Stacks as people read them: frames with names, and only the frames that tell something.

mod plumbing;

use std::cell::OnceCell;

use plumbing::Role;

use crate::snapshot::{Frame, Site, Snapshot};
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
    roles: Vec<OnceCell<Role>>,
}

impl<'a> Stacks<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, roles: vec![OnceCell::new(); snapshot.frames.len()] }
    }

    pub fn frame(&self, index: usize) -> &'a Frame {
        &self.snapshot.frames[index]
    }

    /// The function, or else the module and offset.
    pub fn name(&self, index: usize) -> String {
        let frame = self.frame(index);
        match (frame.function.as_deref().filter(|name| !name.is_empty()), self.module(index)) {
            (Some(function), _) => printable(function),
            (None, Some(module)) => format!("{module}+{}", frame.offset),
            (None, None) => frame.offset.to_string(),
        }
    }

    /// The module's file name, without its directory.
    pub fn module(&self, index: usize) -> Option<String> {
        let path = &self.snapshot.modules.get(self.frame(index).module?)?.path;
        Some(printable(path.rsplit('/').next()?))
    }

    /// What follows a frame's name: "src/session.c:31 [api+0x1a2b]". The offset tells apart calls
    /// that have no line, or share one.
    pub fn place(&self, index: usize) -> String {
        let frame = self.frame(index);
        let source = frame.file.as_deref().map(printable).map(|file| match frame.line {
            Some(line) => format!("{file}:{line}"),
            None => file,
        });
        let module = self.module(index).filter(|_| frame.function.is_some() && !frame.inlined);
        let parts = [
            source,
            module.map(|module| format!("[{}+{}]", module.trim_matches(['[', ']']), frame.offset)),
            frame.inlined.then(|| "(inlined)".into()),
            frame.guessed.then(|| "(guessed)".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// A site's stack without the allocator's wrappers at its inner end and the runtime's start-up
    /// at its outer end. A stack that has nothing else stays whole.
    pub fn telling<'s>(&self, site: &'s Site) -> &'s [usize] {
        let role = |index| self.role(index);
        let stack = &site.stack[..];
        let inner = stack.iter().take_while(|&&index| role(index) == Role::Allocator).count();
        let mut outer = stack.len();
        if let Some(entry) = stack.iter().position(|&index| role(index) == Role::Entry) {
            outer = entry;
        }
        if outer < stack.len() || !site.truncated {
            let glue = |&&index: &&usize| role(index) == Role::Glue;
            outer -= stack[..outer].iter().rev().take_while(glue).count();
        }
        if inner < outer { &stack[inner..outer] } else { stack }
    }

    /// The telling frames from the innermost that is not of a standard library, if any is not.
    pub fn own<'s>(&self, site: &'s Site) -> &'s [usize] {
        let stack = self.telling(site);
        &stack[stack.iter().position(|&index| self.role(index) == Role::Program).unwrap_or(0)..]
    }

    fn role(&self, index: usize) -> Role {
        *self.roles[index].get_or_init(|| {
            let module = self.module(index).unwrap_or_default();
            Role::of(self.frame(index).function.as_deref(), &module)
        })
    }

    /// The one frame that best stands for a site.
    pub fn headline(&self, site: &Site) -> String {
        self.own(site).first().map_or(NO_STACK.into(), |&index| self.name(index))
    }
}
