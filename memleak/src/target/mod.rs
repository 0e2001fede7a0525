//! The traced processes: finding them, and the files that they have mapped.

mod access;

pub use access::Access;
