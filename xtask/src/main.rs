//! The project's chores, run as `cargo xtask COMMAND`.

mod debian;
mod ebpf;
mod paths;
mod shell;
mod toolchain;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, measures and packages memleak.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Ebpf(args) => ebpf::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
