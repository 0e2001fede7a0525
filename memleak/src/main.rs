//! memleak finds what is leaking in a live Linux process. `docs/architecture.md` has the data flow.

mod attach;
mod bpf;
mod census;
mod cli;
mod health;
mod machine;
mod output;
mod overhead;
mod processes;
mod regions;
mod runtime;
mod session;
mod watch;

use std::process::ExitCode;

use memleak_process::ptrace::helper;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == helper::NAME) {
        return helper::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    cli::main()
}
