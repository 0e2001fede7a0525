//! The record that tracing yields and that analysis and rendering read; its format; the store.

mod assessment;
mod cost;
mod graft;
mod holding;
mod judgement;
mod memory;
mod model;
pub mod read;
mod sizes;
pub mod source;
pub mod store;
mod target;

pub use assessment::*;
pub use cost::*;
pub use graft::Graft;
pub use holding::*;
pub use judgement::*;
pub use memory::*;
pub use model::*;
pub use sizes::*;
