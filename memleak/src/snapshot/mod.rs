//! The record that tracing yields and that analysis and rendering read; its format; the store.

mod cost;
mod holding;
mod judgement;
mod memory;
mod model;
mod sizes;

pub use cost::*;
pub use holding::*;
pub use judgement::*;
pub use memory::*;
pub use model::*;
pub use sizes::*;
