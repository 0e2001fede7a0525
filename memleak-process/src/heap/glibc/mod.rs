//! The heap of glibc. Not written yet: it recognises nothing.

use super::{Visitor, Walker};
use crate::memory::Memory;

#[derive(Default)]
pub struct Glibc {}

impl Walker for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn cure(&self) -> &'static str {
        ""
    }

    fn recognise(&mut self, _: &dyn Memory) -> bool {
        false
    }

    fn walk(&mut self, _: &dyn Memory, _: &mut dyn Visitor) {}
}
