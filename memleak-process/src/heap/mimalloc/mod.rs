//! The heap of mimalloc. Not written yet: it recognises nothing.

use super::{Visitor, Walker};
use crate::memory::Memory;

#[derive(Default)]
pub struct Mimalloc {}

impl Walker for Mimalloc {
    fn name(&self) -> &'static str {
        "mimalloc"
    }

    fn cure(&self) -> &'static str {
        ""
    }

    fn recognise(&mut self, _: &dyn Memory) -> bool {
        false
    }

    fn walk(&mut self, _: &dyn Memory, _: &mut dyn Visitor) {}
}
