//! One run of one row: a traced program beside an untraced twin.

use std::fs;
use std::time::Instant;

use anyhow::Result;

use super::Options;
use super::judge::{self, Case};
use super::rows::{Answer, Row};
use super::subject::{Reading, Subject};
use super::tracer::Tracer;
use crate::bench::load::cpu_seconds;

/// Half the time between reports: one that is this near to the time limit counts as on it.
const SLACK_SECONDS: f64 = 2.5;

/// A figure that does not apply is NaN. Costs are shares of a core.
pub struct Outcome {
    pub is_right: bool,
    /// Whether any report called something innocent `growing`.
    pub has_blamed: bool,
    pub remark: String,
    /// From the attach to the first of two right reports.
    pub seconds_to_verdict: f64,
    pub stated_over_true: f64,
    /// The twin's resident growth over its leak: a check of the program's truth.
    pub resident_over_true: f64,
    pub requests_per_second: f64,
    pub stated_cost: f64,
    /// The CPU time that the target took beyond its twin's for as many requests.
    pub measured_cost: f64,
    /// memleak's own CPU time.
    pub own_cost: f64,
}

pub fn run(row: &Row, seed: u32, job: usize, options: &Options) -> Result<Outcome> {
    let limit = f64::from(row.seconds.min(options.max_seconds.unwrap_or(u32::MAX)));
    let start = || Subject::start(row.source, seed, row.variant);
    let (mut twin, mut target) = (start()?, start()?);
    twin.pin(job)?;
    target.pin(job)?;
    let tracers = (0..row.tracers).map(|_| Tracer::attach(&target)).collect::<Result<Vec<_>>>()?;
    let own_seconds = || tracers.iter().map(|it| cpu_seconds(it.pid())).sum::<Result<f64>>();
    let (first, twin_first, own_first) = (target.read()?, twin.read()?, own_seconds()?);
    let attached = Instant::now();

    let runs_to_limit = matches!(row.answer, Answer::NotGrowing | Answer::Clear | Answer::Cost);
    let (mut right_since, mut blamed) = (None, None);
    loop {
        let reports = tracers.iter().map(Tracer::next_report).collect::<Result<Vec<_>>>()?;
        let (last, twin_last) = (target.read()?, twin.read()?);
        let seconds = attached.elapsed().as_secs_f64();
        let measured_cost = excess_seconds([&first, &last], [&twin_first, &twin_last]) / seconds;
        let cases = reports.iter().map(|report| Case {
            row,
            report,
            truth: &last.truth,
            bytes_per_second: last.gain(&first, "leaked_bytes") / seconds,
            allocations_per_second: last.gain(&first, "allocations") / seconds,
            measured_cost,
        });
        let cases: Vec<_> = cases.collect();
        let keep = |suffix: &str| {
            let lines: String = reports.iter().map(|report| format!("{report}\n")).collect();
            let name = format!("{}-{seed}{suffix}.json", row.name);
            options.keep.iter().try_for_each(|folder| fs::write(folder.join(&name), &lines))
        };
        if blamed.is_none()
            && seconds >= f64::from(row.loads_for)
            && let Some(what) = cases.iter().find_map(Case::blamed)
        {
            blamed = Some((what, seconds));
            keep("-blamed")?;
        }
        let fault = cases.iter().find_map(|case| case.check().err());

        let is_confirmed = fault.is_none() && right_since.is_some() && !runs_to_limit;
        let may_count = fault.is_none() && !runs_to_limit && seconds < limit + SLACK_SECONDS;
        if !is_confirmed {
            right_since = may_count.then_some(seconds);
            if may_count || seconds < limit - SLACK_SECONDS {
                continue;
            }
        }

        keep("")?;
        let is_right = is_confirmed || (runs_to_limit && fault.is_none() && blamed.is_none());
        let mut remarks = Vec::from_iter(fault.map(|fault| fault.to_string()));
        remarks.extend(blamed.as_ref().map(|(what, at)| format!("blamed {what} at {at:.0} s")));
        if is_right || remarks.is_empty() {
            remarks.insert(0, if is_right { "right" } else { "too late" }.to_owned());
        }
        return Ok(Outcome {
            is_right,
            has_blamed: blamed.is_some(),
            remark: remarks.join("; "),
            seconds_to_verdict: right_since.unwrap_or(f64::NAN),
            stated_over_true: cases[0].stated_over_true(),
            resident_over_true: (twin_last.resident_bytes - twin_first.resident_bytes)
                / twin_last.gain(&twin_first, "leaked_bytes"),
            requests_per_second: last.gain(&first, "requests") / seconds,
            stated_cost: reports.iter().map(judge::stated_cost).sum(),
            measured_cost,
            own_cost: (own_seconds()? - own_first) / seconds,
        });
    }
}

/// Each pair is a first reading and a last one.
pub fn excess_seconds(target: [&Reading; 2], twin: [&Reading; 2]) -> f64 {
    let cpu = |[first, last]: [&Reading; 2]| last.cpu_seconds - first.cpu_seconds;
    let requests = |[first, last]: [&Reading; 2]| last.gain(first, "requests");
    cpu(target) - cpu(twin) * requests(target) / requests(twin)
}
