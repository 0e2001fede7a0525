//! memleak finds what is leaking in a live Linux process. `docs/architecture.md` has the data flow.

mod cli;
mod machine;
mod output;
mod scan;
mod session;
mod target;
mod tracer;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == scan::pause::helper::NAME) {
        return scan::pause::helper::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    cli::main()
}
