//! `memleak diff`: compares two saved snapshots.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use memleak_report::analysis;

use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::{Outcome, debug, saved};

/// Compare two snapshots: two times, or a healthy host and a sick one
#[derive(clap::Args)]
pub struct Args {
    /// The earlier or the healthy snapshot; of a store or a file of many, the newest
    old: PathBuf,
    /// The later or the sick one. Either may be `-`, for standard input
    new: PathBuf,
    #[command(flatten)]
    peek: saved::PeekArgs,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    ensure!(
        args.old != Path::new("-") || args.new != args.old,
        "only one of OLD and NEW can be standard input; save the other to a file"
    );
    let ignore = args.ignore.resolve()?;
    let mut diff = analysis::diff(&saved::newest(&args.old)?, saved::newest(&args.new)?)?;
    debug::name([&mut diff]);
    ignore.mark(&mut diff);
    args.peek.apply(&mut diff);
    args.output.resolve()?.only(&diff)?;
    Ok(Outcome::Done)
}
