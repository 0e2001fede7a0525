//! Stopping a process with ptrace: to pause it while its memory is read, or to hold it at its start.

mod breakpoint;
pub mod helper;
mod pause;
mod registers;
mod tracee;

pub use breakpoint::Breakpoint;
pub use pause::Pause;
pub use registers::RED_ZONE;
pub use tracee::Tracee;
