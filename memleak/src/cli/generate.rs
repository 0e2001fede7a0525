//! `memleak generate`: the files that a package ships beside the binary.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Command, ValueEnum};
use clap_complete::Shell;

use super::Outcome;

#[derive(clap::Args)]
pub struct Args {
    what: Files,
    directory: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Files {
    Man,
    Completions,
}

pub fn run(args: Args, mut command: Command) -> Result<Outcome> {
    let directory = &args.directory;
    let written = std::fs::create_dir_all(directory).and_then(|()| match args.what {
        Files::Man => clap_mangen::generate_to(command, directory),
        Files::Completions => {
            [Shell::Bash, Shell::Zsh, Shell::Fish].into_iter().try_for_each(|shell| {
                clap_complete::generate_to(shell, &mut command, "memleak", directory).map(drop)
            })
        }
    });
    written.with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(Outcome::Done)
}
