//! `memleak trend`: finds what keeps growing across saved snapshots.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use memleak_report::analysis::assess;
use memleak_report::analysis::trend::{Digest, SnapshotLocation, Trend};
use memleak_report::model::Snapshot;
use memleak_report::model::read::{self, Problem};
use memleak_report::units;

use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::{Outcome, saved};
use crate::output::input::Input;

/// Reading is spread over at most this many threads, so that cron does not take over a large host.
const READERS: usize = 4;

/// Find what keeps growing across snapshots; exit with 1 if anything does
#[derive(clap::Args)]
pub struct Args {
    /// Stores, snapshots, files of many reports, or `-` for standard input
    #[arg(value_name = "DIR|FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Use only snapshots from this long ago (24h) or this time (2026-12-25, "2026-12-25 04:00") on
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Slower growth than this is not a finding: 100 (bytes a second), 64K/h, 10M/d
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    min_rate: Option<f64>,
    /// Print nothing unless something is growing, so that cron mails only news
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    peek: saved::PeekArgs,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let ignore = args.ignore.resolve()?;
    let mut sources = Vec::new();
    for input in &args.inputs {
        sources.extend(saved::sources(input)?);
    }
    let mut reports = reports(&sources, args.since)?;
    for report in &mut reports {
        ignore.mark_sites(report);
        assess(report, args.min_rate.unwrap_or(0.0));
        args.peek.apply(report);
    }
    reports.sort_by(|a, b| fastest(b).unwrap_or(-1.0).total_cmp(&fastest(a).unwrap_or(-1.0)));
    let found = reports.iter().any(|report| fastest(report).is_some());
    reports.retain(|report| !args.quiet || fastest(report).is_some());

    if let Some(first) = reports.first() {
        let mut output = args.output.resolve()?;
        if reports.len() > 1 && !output.holds_many() {
            saved::warn(format_args!(
                "this format holds one service of the {}, so it has the most suspect: {} on {}",
                reports.len(),
                first.target.name,
                first.host
            ));
            reports.truncate(1);
        }
        reports.iter().try_for_each(|report| output.emit(report))?;
        output.finish()?;
    }
    Ok(if found { Outcome::Finding } else { Outcome::Done })
}

/// A report for each service in the sources; at least one.
fn reports(sources: &[Input], since: Option<Timestamp>) -> Result<Vec<Snapshot>> {
    let wanted: Vec<usize> = (0..sources.len())
        .filter(|&index| sources[index].stored_time().is_none_or(|end| Some(end) >= since))
        .collect();
    let mut trend = Trend::since(since);
    let mut any_good = wanted.len() < sources.len();
    let readers = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(READERS);
    thread::scope(|scope| {
        // Each reader takes every so-manyth source, and they are heard in turn, which keeps the order.
        let queues: Vec<_> = (0..readers)
            .map(|first| {
                let (sender, queue) = mpsc::sync_channel(16);
                let mut share = wanted.iter().skip(first).step_by(readers);
                scope.spawn(move || {
                    share.try_for_each(|&index| sender.send(digest(&sources[index]))).is_ok()
                });
                queue
            })
            .collect();
        for (&source, queue) in wanted.iter().zip(queues.iter().cycle()) {
            let (digests, problem) = queue.recv()?;
            match problem {
                Some(problem) if sources.len() == 1 && digests.is_empty() => {
                    bail!("{} {problem}", sources[source])
                }
                Some(problem) => saved::pass_over(&sources[source], &problem)?,
                None => {}
            }
            any_good |= !digests.is_empty();
            for (offset, digest) in digests {
                trend.add(SnapshotLocation { source, offset }, digest);
            }
        }
        Ok(())
    })?;

    let reports = trend.reports(|SnapshotLocation { source, offset }| {
        let source = &sources[source];
        let snapshot = source.text().and_then(|text| read::document_at(&text, offset));
        snapshot.inspect_err(|problem| saved::warn(format_args!("{source} {problem}"))).ok()
    });
    match since {
        _ if !reports.is_empty() => Ok(reports),
        Some(since) if any_good => {
            bail!(
                "there is no snapshot since {since:.0}; check that record still runs, or widen --since"
            )
        }
        _ => bail!("there is no snapshot that can be read"),
    }
}

fn digest(source: &Input) -> (Vec<(usize, Digest)>, Option<Problem>) {
    let mut digests = Vec::new();
    let keep = |offset, digest| digests.push((offset, digest));
    let problem = source.text().map_or_else(Some, |text| read::documents(&text, keep));
    (digests, problem)
}

/// The rate of a report's growth, if that is a finding.
fn fastest(report: &Snapshot) -> Option<f64> {
    report.assessment.as_ref().filter(|assessment| assessment.is_finding())?.bytes_per_second
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    (units::parse_duration(text).ok())
        .map(|ago| Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN))
        .or_else(|| text.parse().ok())
        .or_else(local)
        .ok_or("expected a duration, such as 24h or 7d, or a time, such as 2026-12-25 or 2026-12-25T04:00Z")
}

/// In bytes a second.
fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let (size, period) = text.split_once('/').unwrap_or((text, "s"));
    let period = match period.trim() {
        "second" => "s",
        "minute" => "m",
        "hour" | "hr" => "h",
        "day" => "d",
        "week" => "w",
        period => period,
    };
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    let seconds = units::parse_positive_duration(&format!("{one}{period}")).ok();
    let fraction = || size.parse().ok().filter(|bytes: &f64| bytes.is_finite() && *bytes >= 0.0);
    (units::parse_size(size).ok().map(|bytes| bytes as f64).or_else(fraction).zip(seconds))
        .map(|(bytes, period)| bytes / period.as_secs_f64())
        .ok_or("expected a size for a second or for some other time, such as 100, 64K/h or 10MB/d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_size_for_a_time() {
        for (text, rate) in [
            ("100", 100.0),
            ("0.5", 0.5),
            ("1K/s", 1024.0),
            ("3600/h", 1.0),
            ("6KB/5m", 20.0),
            ("86400 / day", 1.0),
        ] {
            assert_eq!(parse_rate(text), Ok(rate), "{text}");
        }
        for text in ["", "-1", "nan", "1K/", "1K/0s", "/h", "1K/fortnight"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn since_is_an_age_or_a_time() {
        let age = Timestamp::now().duration_since(parse_since("2h").unwrap()).as_secs();
        assert!((7199..7260).contains(&age), "{age}");
        assert_eq!(parse_since("2026-12-25T05:00+01:00"), parse_since("2026-12-25T04:00:00Z"));
        assert_eq!(parse_since("2026-12-25").unwrap(), parse_since("2026-12-25 00:00").unwrap());
        assert!(parse_since("yesterday").is_err());
    }
}
