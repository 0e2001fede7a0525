//! The heap of tcmalloc. Not written yet: it recognises nothing.

use super::{Visitor, Walker};
use crate::memory::Memory;

#[derive(Default)]
pub struct Tcmalloc {}

impl Walker for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn cure(&self) -> &'static str {
        ""
    }

    fn recognise(&mut self, _: &dyn Memory) -> bool {
        false
    }

    fn walk(&mut self, _: &dyn Memory, _: &mut dyn Visitor) {}
}
