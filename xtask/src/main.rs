//! The project's chores, run as `cargo xtask COMMAND`.

mod cross;
mod debian;
mod ebpf;
mod paths;
mod shell;
mod test;
mod toolchain;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, measures and packages memleak.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Test(test::Args),
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(args) => test::run(args),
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
