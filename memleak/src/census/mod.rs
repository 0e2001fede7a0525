//! Counts the target's heaps and finds what holds them. None of it needs eBPF.

mod convert;
mod count;
mod names;
mod pace;
mod peek;
mod progress;
mod rounds;
mod scan;
mod worker;

pub use count::{Count, HeapCounter, Search};
pub use peek::{peek_at_groups, peek_at_sites};
pub use progress::ProgressBar;
pub use scan::{TracedBlock, TracedProcess, scan};
pub use worker::CensusWorker;
