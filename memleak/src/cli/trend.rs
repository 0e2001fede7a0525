//! `memleak trend`: finds what keeps growing across saved snapshots.

use std::cmp::Ordering;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use memleak_report::analysis::assess;
use memleak_report::model::Snapshot;
use memleak_report::units;

use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::{Outcome, debug, history, saved, when};
use crate::output::input::Input;

/// Find what keeps growing across snapshots; exit with 1 if anything does, or ran out of memory
#[derive(clap::Args)]
pub struct Args {
    /// Stores, snapshots, files of many reports, or `-` for standard input
    #[arg(value_name = "DIR|FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Use only snapshots from this long ago (24h) or this time (2026-12-25, "2026-12-25 04:00") on
    #[arg(long, value_name = "WHEN", value_parser = when::parse)]
    since: Option<Timestamp>,
    /// Slower growth than this is not a finding: 100 (bytes a second), 64K/h, 10M/d
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    min_rate: Option<f64>,
    /// Print nothing unless something is growing or ran out of memory, so that cron mails only news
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
    debug::name(&mut reports);
    for report in &mut reports {
        ignore.mark_sites(report);
        assess(report, args.min_rate.unwrap_or(0.0));
        args.peek.apply(report);
    }
    reports.sort_by(|a, b| urgency(b).partial_cmp(&urgency(a)).unwrap_or(Ordering::Equal));
    let found = reports.iter().any(has_finding);
    reports.retain(|report| !args.quiet || has_finding(report));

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
    let (trend, any_good) = history::read(sources, since, |source, problem, has_good_parts| {
        if sources.len() == 1 && !has_good_parts {
            bail!("{source} {problem}");
        }
        saved::pass_over(source, &problem)
    })?;
    let reports = trend.reports(|location| history::load(sources, location));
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

/// Whether there was an out-of-memory kill, and the rate of the growth if that is a finding.
fn urgency(report: &Snapshot) -> (bool, Option<f64>) {
    let growth = report.assessment.as_ref().filter(|assessment| assessment.is_finding());
    (report.last_oom_kill().is_some(), growth.and_then(|growth| growth.bytes_per_second))
}

fn has_finding(report: &Snapshot) -> bool {
    urgency(report) != (false, None)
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
}
