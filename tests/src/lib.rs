//! The harness of the end-to-end tests: it builds target programs, runs them and memleak, and
//! reads the reports. Whatever goes wrong is a panic that says why.
//!
//! ```no_run
//! use memleak_tests::{Memleak, Program};
//!
//! let mut target = Program::new("leak.c").start();
//! let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
//! target.ask("leak 10 100");
//! assert_eq!(memleak.report().heap().through("leak").totals(), (1000, 10));
//! ```

mod invariants;
mod memleak;
mod process;
mod program;
mod report;
mod runc;
mod script;
mod servers;
mod target;
pub mod workspace;

pub use memleak::Memleak;
pub use process::{Ended, PATIENCE, Process, children, eventually};
pub use program::Program;
pub use report::{Frame, Report, Site, Sites, View};
pub use runc::Bundle;
pub use rustix::process::Signal;
pub use script::Script;
pub use servers::{Nginx, Redis, free_port};
pub use target::Target;
