//! memleak finds what is leaking in a live Linux process. `docs/architecture.md` has the data flow.

mod analysis;
mod binary;
mod cli;
mod machine;
mod render;
mod scan;
mod session;
mod snapshot;
mod symbols;
mod sync;
mod target;
mod tracer;
mod units;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == scan::pause::helper::NAME) {
        return scan::pause::helper::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    cli::main()
}
