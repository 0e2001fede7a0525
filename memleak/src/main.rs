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

fn main() -> std::process::ExitCode {
    cli::main()
}
