//! The project's chores, run as `cargo xtask COMMAND`.

mod apt;
mod bench;
mod cross;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod interpreters;
mod paths;
mod product;
mod shell;
mod test;
mod toolchain;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, measures and packages memleak.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Demo(demo::Args),
    Test(test::Args),
    Interpreters(interpreters::Args),
    Ebpf(ebpf::Args),
    Vm(vm::Args),
    Systemd(vm::systemd::Args),
    Bench(bench::Args),
    Dist(dist::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Interpreters(args) => interpreters::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Ebpf(args) => ebpf::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Systemd(args) => vm::systemd::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
