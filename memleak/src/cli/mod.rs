//! The command line: flags are resolved once into a plan, and each command has a file.

mod catch;
mod census;
mod debug;
mod diagnostics;
mod diff;
mod doctor;
mod generate;
mod history;
mod ignore;
mod inspect;
mod live;
mod output;
mod ps;
mod record;
mod report;
mod saved;
mod select;
mod top;
mod trace;
mod trend;
mod when;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Something is growing, or a limit was passed.
    Finding,
}

const EXAMPLES: &str = "\
Examples:
  sudo memleak ps                           which processes are growing
  sudo memleak census -p 4242               what fills the heap now, and what holds it
  sudo memleak -p 4242                      a report every 5 s, growing sites first
  sudo memleak --unit api 1m 10             ten reports on a service, a minute apart
  sudo memleak -p 4242 --mode all           the heap, mappings and page faults
  sudo memleak -p 4242 60 1 --scan          after a minute, who holds the survivors
  sudo memleak -p 4242 --output leak.html   a report to attach to a ticket
  sudo memleak -c './tests' --fail-above 0  trace a command; exit 1 if it leaks

SIGUSR1 prints a report now. Exit status: 0 done, 1 a finding, 2 an error.";

/// Finds what is leaking in a live Linux process.
#[derive(Parser)]
#[command(name = "memleak", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    live: live::Args,
    #[command(flatten)]
    debug: debug::DebugArgs,
}

#[derive(Subcommand)]
enum Command {
    Ps(ps::Args),
    Census(census::Args),
    Record(record::Args),
    Report(report::Args),
    Diff(diff::Args),
    Trend(trend::Args),
    Top(top::Args),
    Catch(catch::Args),
    Doctor(doctor::Args),
    #[command(name = memleak_process::symbols::sandbox::SUBCOMMAND, hide = true)]
    Symbolize,
    #[command(hide = true)]
    Generate(generate::Args),
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => return fail(&one_line(&error)),
        Err(help) => help.exit(),
    };
    if let Err(error) = cli.debug.install() {
        return fail(&format!("{error:#}"));
    }
    let outcome = match cli.command {
        None => live::run(cli.live),
        Some(Command::Ps(args)) => ps::run(args),
        Some(Command::Census(args)) => census::run(args),
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Trend(args)) => trend::run(args),
        Some(Command::Top(args)) => top::run(args),
        Some(Command::Catch(args)) => catch::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Generate(args)) => generate::run(args, Cli::command()),
        Some(Command::Symbolize) => {
            memleak_process::symbols::sandbox::serve().map(|()| Outcome::Done)
        }
    };
    match outcome {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Finding) => ExitCode::from(1),
        Err(error) => fail(&format!("{error:#}")),
    }
}

/// Whether a write found a reader. One that has gone, as `head` does, is no error, and changes no
/// exit status.
fn was_read(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

fn fail(message: &str) -> ExitCode {
    let _ = writeln!(io::stderr(), "memleak: {}", memleak_report::units::printable(message));
    ExitCode::from(2)
}

/// clap's complaint and its tips, without the usage that it appends.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let complaints =
        paragraphs.take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    let complaints: Vec<_> =
        complaints.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    format!("{}; see --help", complaints.join("; "))
}
