//! `memleak report`: shows a saved snapshot.

use std::path::PathBuf;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use memleak_report::analysis::culprit;
use memleak_report::analysis::trend::ServiceDeaths;
use memleak_report::model::{Death, Snapshot};
use memleak_report::units;

use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::{Outcome, debug, history, saved, when};
use crate::output::input::Input;

/// How far before the newest snapshot deaths are looked for. A month would take several seconds.
const LOOK_BACK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A snapshot further than this from `--at` is probably not what was meant.
const FAR: SignedDuration = SignedDuration::from_hours(1);

/// Show a saved snapshot, in any format
#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, or `-` for standard input; of a store or a file of many, the newest
    #[arg(value_name = "FILE|DIR")]
    input: PathBuf,
    /// Show the snapshot nearest this time (03:00, "2026-12-25 03:00"), or this long ago (4h)
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    at: Option<Timestamp>,
    #[command(flatten)]
    peek: saved::PeekArgs,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let ignore = args.ignore.resolve()?;
    let sources = saved::sources(&args.input)?;
    let mut snapshot = saved::nearest(&args.input, &sources, args.at)?;
    match args.at {
        Some(time) => warn_if_far(&snapshot, time),
        None if args.input.is_dir() => snapshot.deaths = deaths(&sources, &snapshot)?,
        None => {}
    }
    debug::name([&mut snapshot]);
    ignore.mark(&mut snapshot);
    culprit::add_kill(&mut snapshot);
    args.peek.apply(&mut snapshot);
    args.output.resolve()?.only(&snapshot)?;
    Ok(Outcome::Done)
}

fn warn_if_far(snapshot: &Snapshot, time: Timestamp) {
    let end = snapshot.window.end();
    let distance = end.duration_since(time).abs();
    if distance > FAR {
        let side = if end < time { "before" } else { "after" };
        let distance = units::seconds(distance.as_secs_f64());
        saved::warn(format_args!("the nearest snapshot is of {end:.0}, {distance} {side} --at"));
    }
}

/// The deaths in the service of the `newest` snapshot. Kills in other services get a warning.
fn deaths(sources: &[Input], newest: &Snapshot) -> Result<Vec<Death>> {
    let since = newest.window.end().checked_sub(LOOK_BACK).ok();
    // Damage to the other snapshots is for `trend` to tell.
    let (trend, _) = history::read(sources, since, |_, _, _| Ok(()))?;
    let mut own = Vec::new();
    for service in trend.deaths(|location| history::load(sources, location)) {
        let ServiceDeaths { host, name, run_id, deaths } = service;
        if run_id == newest.run_id {
            own = deaths;
        } else if let Some(Death { at, .. }) = deaths.iter().find(|death| death.is_oom_kill()) {
            saved::warn(format_args!(
                "{name} on {host} ran out of memory and was killed at {at:.0}; memleak trend shows why"
            ));
        }
    }
    Ok(own)
}
