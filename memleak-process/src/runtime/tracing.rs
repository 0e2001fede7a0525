//! What a trace needs of an interpreter: where its frames are, and which functions make its objects.

use memleak_common::source::Interpreter;
use memleak_report::model::Runtime;

use super::{Exports, Recognised, perl, python};
use crate::memory::Memory;

/// One interpreter, as the probes see it.
pub struct Tracing {
    pub runtime: Runtime,
    /// The function that runs the program's code.
    pub eval_loop: &'static str,
    pub families: &'static [Family],
    /// All but `eval_loop`. It goes by the version, so the interpreter need not have started.
    pub describe: fn(&dyn Memory, &Exports) -> Recognised<Interpreter>,
    /// The [`type`](memleak_common::object::Object::type) of the object at an address, unless it
    /// has been freed.
    pub type_of: fn(&dyn Memory, u64) -> Option<u64>,
    /// The census's name for each of some types. `None` if the interpreter cannot be read.
    pub type_names: fn(&dyn Memory, &[u64]) -> Option<Names>,
}

pub type Names = Vec<Option<String>>;

/// The functions that make and free the objects of one type, each a symbol and what it does.
pub struct Family {
    /// `None` for all types that have no family of their own.
    pub type_name: Option<&'static str>,
    pub functions: &'static [(&'static str, Hook)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Returns,
    /// Leaves the object on the interpreter's own stack.
    Pushes,
    /// Frees the argument at this position.
    Frees(u8),
    /// The same, and if that is the last reference to a value, the value too.
    FreesWithReferent(u8),
    /// The symbol is a table. This far into it is a function that frees its first argument.
    FreesThrough(u64),
    /// The same for a function that returns the object.
    ReturnsThrough(u64),
    /// There is no symbol, and the name is only a label. The object is returned by those of the
    /// eval loop's callees that call this function, which must be in a family too.
    ReturnsInCallersOf(&'static str),
}

impl Tracing {
    pub const ALL: [&'static Self; 2] = [&python::TRACING, &perl::TRACING];

    pub fn of(runtime: Runtime) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|it| it.runtime == runtime)
    }

    /// `heap` is a census's name for one.
    pub fn of_heap(heap: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|it| it.runtime.name() == heap)
    }

    /// The symbols of the functions to probe for the objects of one type.
    pub fn functions_for(&self, type_name: &str) -> impl Iterator<Item = &'static str> + use<> {
        let family = |name| self.families.iter().find(|family| family.type_name == name);
        let family = family(Some(type_name)).or(family(None));
        family.into_iter().flat_map(|family| family.functions).map(|&(name, _)| name)
    }
}
