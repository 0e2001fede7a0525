//! `memleak ps`: which processes on this host are growing. It loads no eBPF.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memleak_process::procfs::limit::limit;
use memleak_report::analysis::ps::{Watch, rank};
use memleak_report::render::{Options, ps};
use memleak_report::units;

use super::{Outcome, was_read};
use crate::output::Sink;
use crate::output::file::Readers;
use crate::session::{self, Wake};
use crate::watch::Watcher;

/// A shorter watch decides nothing.
const MIN_DURATION: Duration = Duration::from_secs(5);

/// Watch every process for a while, and rank those that are growing; needs no root
#[derive(clap::Args)]
pub struct Args {
    /// How long to watch; a longer watch finds slower growth, and Ctrl-C ends it early
    #[arg(default_value = "30s", value_parser = parse_duration, allow_negative_numbers = true)]
    duration: Duration,
    /// The format [default: json if --output ends in .json, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// In text, show only the first N services [default: 10, or all that are growing]
    #[arg(short = 'T', long, value_name = "N")]
    top: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    Some(units::parse_duration(text)?)
        .filter(|&duration| duration >= MIN_DURATION)
        .ok_or_else(|| "it takes 5 s or more to tell what is growing".into())
}

pub fn run(args: Args) -> Result<Outcome> {
    let path = args.output.as_deref();
    let failure = || format!("cannot write to {}", path.unwrap_or("stdout".as_ref()).display());
    let mut sink = path.map_or(Ok(Sink::Stdout), Sink::open).with_context(failure)?;
    let is_json = path.is_some_and(|path| path.extension() == Some("json".as_ref()));

    let ranking = rank(&watch(args.duration)?, limit);
    let report = match args.format.unwrap_or(if is_json { Format::Json } else { Format::Text }) {
        Format::Json => ps::json(&ranking)?,
        Format::Text => {
            let top = args.top.map(NonZeroUsize::get);
            ps::text(&ranking, &Options { top, ..super::output::options_for(&sink) })?.into_bytes()
        }
    };
    was_read(sink.replace(&report, Readers::Usual)).with_context(failure)?;
    Ok(if ranking.is_finding() { Outcome::Finding } else { Outcome::Done })
}

fn watch(duration: Duration) -> Result<Watch> {
    session::listen()?;
    let style = ProgressStyle::with_template("Watching [{bar:30}] {msg} left; Ctrl-C ends it")?;
    let bar = ProgressBar::new(duration.as_millis() as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.progress_chars("=> "));
    let mut watcher = Watcher::start(duration);
    while let Some(due) = watcher.next_look() {
        let left = watcher.end().saturating_duration_since(Instant::now());
        bar.set_position(duration.saturating_sub(left).as_millis() as u64);
        bar.set_message(units::seconds(left.as_secs_f64().ceil()));
        let redraw = Instant::now() + Duration::from_secs(1);
        match session::pause(if io::stderr().is_terminal() { due.min(redraw) } else { due }) {
            Wake::Deadline if Instant::now() < due => {}
            Wake::Deadline => watcher.look(),
            _ => {
                watcher.look();
                break;
            }
        }
    }
    Ok(watcher.finish())
}
