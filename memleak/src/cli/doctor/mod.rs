//! `memleak doctor`: whether tracing will work here, and how well on a given process.

mod machine;
mod process;
mod sheet;

use std::io::Write;

use anyhow::{Result, bail};
use sheet::Sheet;

use super::Outcome;
use super::trace::TargetArgs;
use crate::session::Subject;

const EXAMPLES: &str = "\
Examples:
  sudo memleak doctor                 can this machine trace?
  sudo memleak doctor -p 4242         its allocators, probe sites, symbols and unwind data
  sudo memleak doctor -p 4242 --pool alloc=pool_get:2,free=pool_put:2

It puts no probe on the process. Exit status: 0 tracing can work, 2 it cannot.";

/// Check the kernel, your privileges and a process, and say how to fix what is lacking
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
// Accepted so that a tracing command's flags can be reused, but the doctor lists every allocator.
#[command(mut_arg("obj", |flag| flag.hide(true)), mut_arg("follow", |flag| flag.hide(true)))]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let processes =
        args.target.select.selector().map(|it| it.find()).transpose()?.unwrap_or_default();
    // Only the settings are used: the plan is never carried out.
    let settings = args.target.plan(Subject::Kernel).settings;

    let mut sheet = Sheet::default();
    machine::examine(&mut sheet, &settings);
    process::examine_all(&mut sheet, &processes, &settings.probe_options);
    super::was_read(anstream::stdout().write_all(sheet.text().as_bytes()))?;
    match sheet.first_failure() {
        None => Ok(Outcome::Done),
        Some(failure) => bail!("{failure}"),
    }
}
