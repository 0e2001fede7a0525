//! `memleak report`: shows a saved snapshot.

use std::path::PathBuf;

use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::{Outcome, saved};

/// Show a saved snapshot, in any format
#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, or `-` for standard input; of a store or a file of many, the newest
    #[arg(value_name = "FILE|DIR")]
    input: PathBuf,
    #[command(flatten)]
    peek: saved::PeekArgs,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let ignore = args.ignore.resolve()?;
    let mut snapshot = saved::newest(&args.input)?;
    ignore.mark(&mut snapshot);
    args.peek.apply(&mut snapshot);
    args.output.resolve()?.only(&snapshot)?;
    Ok(Outcome::Done)
}
