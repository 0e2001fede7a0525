//! The heap of jemalloc. Not written yet: it recognises nothing.

use super::{Visitor, Walker};
use crate::memory::Memory;

#[derive(Default)]
pub struct Jemalloc {}

impl Walker for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn cure(&self) -> &'static str {
        ""
    }

    fn recognise(&mut self, _: &dyn Memory) -> bool {
        false
    }

    fn walk(&mut self, _: &dyn Memory, _: &mut dyn Visitor) {}
}
