//! What `/proc` says of a process, and the safe way to the files that it has mapped.

mod access;
pub mod cgroup;
pub mod code;
pub mod host;
pub mod limit;
pub mod maps;
pub mod memfd;
pub mod oom;
pub mod process;
pub mod runtime;
pub mod usage;

pub use access::Access;
pub use process::{NotRunning, Process};
