//! The record that tracing yields and that analysis and rendering read, and its format.

mod assessment;
mod census;
mod container;
mod cost;
mod death;
mod diagnostics;
mod frame_remapper;
mod holding;
mod judgement;
mod memory;
pub mod ps;
pub mod read;
mod sizes;
mod snapshot;
mod target;

pub use assessment::*;
pub use census::*;
pub use container::*;
pub use cost::*;
pub use death::*;
pub use diagnostics::*;
pub use frame_remapper::FrameRemapper;
pub use holding::*;
pub use judgement::*;
pub use memory::*;
pub use sizes::*;
pub use snapshot::*;
