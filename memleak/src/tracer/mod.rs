//! The kernel side, as the program drives it.
pub mod regions;
