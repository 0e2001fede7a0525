//! Finding and loading the saved snapshots that a command is given.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use memleak_report::model::read::{self, Problem};
use memleak_report::model::{Snapshot, ViewKind};
use memleak_report::units;

use crate::output::input::{Input, Named};

#[derive(clap::Args)]
pub struct PeekArgs {
    /// Show the contents of blocks that were stored with --peek; they may hold secrets
    #[arg(long)]
    peek: bool,
}

impl PeekArgs {
    /// Takes the contents of blocks out of a report, unless they were asked for.
    pub fn apply(&self, report: &mut Snapshot) {
        if !self.peek {
            for kind in ViewKind::ALL {
                let sites = report.view_mut(kind).iter_mut().flat_map(|view| &mut view.sites);
                sites.for_each(|site| site.peeks.clear());
            }
            let groups = report.census.iter_mut().flat_map(|census| &mut census.groups);
            groups.for_each(|group| group.peeks.clear());
        }
    }
}

/// Tells the user something that does not stop the command.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "memleak: {}", units::printable(&message.to_string()));
}

/// The sources at a path from the command line; at least one.
pub fn sources(path: &Path) -> Result<Vec<Input>> {
    let mut unlisted = Vec::new();
    let mut note = |path: &Path, problem| unlisted.push(format!("{} {problem}", path.display()));
    let sources =
        Input::at(path, &mut note).map_err(|problem| anyhow!("{} {problem}", Named(path)))?;
    match unlisted.first() {
        Some(first) if sources.is_empty() => bail!("{first}"),
        None if sources.is_empty() => {
            bail!("{0} has no snapshots; `memleak record --store {0}` makes one", path.display())
        }
        _ => unlisted.iter().for_each(warn),
    }
    Ok(sources)
}

/// Passes over a problem with one source among several, unless the user named it and can mend it.
pub fn pass_over(source: &Input, problem: &Problem) -> Result<()> {
    if problem.is_refusal() && !source.found {
        bail!("{source} {problem}");
    }
    // Pruning may take a file away between the listing and the reading, and the output of an
    // earlier command may lie among the snapshots.
    let harmless = match problem {
        Problem::Unreadable(error) => error.kind() == std::io::ErrorKind::NotFound,
        _ => matches!(problem, Problem::Derived(_)),
    };
    if !harmless {
        warn(format_args!("{source} {problem}"));
    }
    Ok(())
}

/// The newest snapshot in a file, a stream or a directory.
pub fn newest(path: &Path) -> Result<Snapshot> {
    nearest(path, &sources(path)?, None)
}

/// Of the `sources` at `path`, the snapshot that was taken nearest to `time`, or else the newest.
pub fn nearest(path: &Path, sources: &[Input], time: Option<Timestamp>) -> Result<Snapshot> {
    let distance = |end: Timestamp| end.duration_until(time.unwrap_or(Timestamp::MAX)).abs();
    let mut sources = Vec::from_iter(sources);
    // Files that the store did not name come first, since only their contents tell their time.
    sources.sort_by_cached_key(|source| source.stored_time().map(distance));
    let mut best: Option<Snapshot> = None;
    for source in &sources {
        let least = best.as_ref().map(|snapshot| distance(snapshot.window.end()));
        if source.stored_time().zip(least).is_some_and(|(end, least)| distance(end) >= least) {
            break;
        }
        let keep = |_, snapshot: Snapshot| {
            let its = distance(snapshot.window.end());
            if best.as_ref().is_none_or(|best| its <= distance(best.window.end())) {
                best = Some(snapshot);
            }
        };
        match source.text().map_or_else(Some, |text| read::documents(&text, keep)) {
            Some(problem) if best.is_none() && sources.len() == 1 => bail!("{source} {problem}"),
            Some(problem) if sources.len() == 1 => warn(format_args!("{source} {problem}")),
            Some(problem) => pass_over(source, &problem)?,
            None => {}
        }
    }
    let Some(best) = best else { bail!("{} has no snapshot that can be read", path.display()) };
    if sources.iter().any(|source| source.path().parent() != sources[0].path().parent()) {
        warn(format_args!(
            "{} has several services or hosts, and the {} is {} on {}; name a directory in it to choose",
            path.display(),
            if time.is_some() { "nearest" } else { "newest" },
            best.target.name,
            best.host
        ));
    }
    Ok(best)
}
