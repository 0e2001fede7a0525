//! The traced processes: finding them, and the files that they have mapped.

mod access;
pub mod runtime;
pub mod usage;

pub use access::Access;
