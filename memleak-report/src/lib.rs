//! memleak's snapshots: the model, the analysis that fills it, and its renderings. All of it is
//! pure. It needs no privilege and opens no file.
//!
//! The product is the `memleak` program; this crate promises no stable Rust API.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod model;
pub mod names;
pub mod render;
pub mod units;
