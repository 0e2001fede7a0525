//! The heap of musl. Not written yet: it recognises nothing.

use super::{Visitor, Walker};
use crate::memory::Memory;

#[derive(Default)]
pub struct Musl {}

impl Walker for Musl {
    fn name(&self) -> &'static str {
        "musl"
    }

    fn cure(&self) -> &'static str {
        ""
    }

    fn recognise(&mut self, _: &dyn Memory) -> bool {
        false
    }

    fn walk(&mut self, _: &dyn Memory, _: &mut dyn Visitor) {}
}
