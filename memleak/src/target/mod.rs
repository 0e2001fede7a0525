//! The traced processes: finding them, and the files that they have mapped.

mod access;
pub mod code;
mod launch;
pub mod limit;
pub mod memfd;
pub mod process;
pub mod runtime;
mod select;
pub mod usage;

pub use access::Access;
pub use launch::Launched;
pub use process::Process;
pub use select::{NotRunning, Selector};
