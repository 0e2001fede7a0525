//! Prepares one address space for tracing: uploads the unwind tables of its code, and attaches
//! uprobes to its allocators.

mod address_spaces;
mod interpreter;
mod layouts;
mod modules;
mod probes;
pub mod slots;
mod uprobes;

pub use self::address_spaces::{AddressSpaces, Described};
pub use self::layouts::{Layout, Layouts};
pub use self::modules::Modules;
pub use self::probes::Probes;
