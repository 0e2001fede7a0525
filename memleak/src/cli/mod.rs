//! The command line: flags are resolved once into a plan, and each command has a file.

mod catch;
mod diff;
mod doctor;
mod ignore;
mod inspect;
mod live;
mod output;
mod record;
mod report;
mod saved;
mod top;
mod trend;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Something is growing, or a limit was passed.
    Finding,
}

/// Finds what is leaking in a live Linux process.
#[derive(Parser)]
#[command(name = "memleak", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    live: live::Args,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Report(report::Args),
    Diff(diff::Args),
    Trend(trend::Args),
    Top(top::Args),
    Catch(catch::Args),
    Doctor(doctor::Args),
    #[command(name = crate::symbols::sandbox::SUBCOMMAND, hide = true)]
    Symbolize,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => live::run(cli.live),
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Trend(args)) => trend::run(args),
        Some(Command::Top(args)) => top::run(args),
        Some(Command::Catch(args)) => catch::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Symbolize) => crate::symbols::sandbox::serve().map(|()| Outcome::Done),
    };
    match outcome {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Finding) => ExitCode::from(1),
        Err(error) => {
            eprintln!("memleak: {}", crate::units::printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
