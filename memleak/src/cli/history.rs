//! Reads many saved snapshots, keeping little of each.

use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use jiff::Timestamp;
use memleak_report::analysis::trend::{Digest, SnapshotLocation, Trend};
use memleak_report::model::Snapshot;
use memleak_report::model::read::{self, Problem};

use super::saved;
use crate::output::input::Input;

/// Reading is spread over at most this many threads, so that cron does not take over a large host.
const READERS: usize = 4;

/// The snapshots since a time, and whether there are any at all. `on_problem` also learns whether
/// part of that source could be used.
pub fn read(
    sources: &[Input],
    since: Option<Timestamp>,
    on_problem: impl Fn(&Input, Problem, bool) -> Result<()>,
) -> Result<(Trend, bool)> {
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
            if let Some(problem) = problem {
                on_problem(&sources[source], problem, !digests.is_empty())?;
            }
            any_good |= !digests.is_empty();
            for (offset, digest) in digests {
                trend.add(SnapshotLocation { source, offset }, digest);
            }
        }
        Ok((trend, any_good))
    })
}

/// Reads one of them again, in full.
pub fn load(sources: &[Input], location: SnapshotLocation) -> Option<Snapshot> {
    let source = &sources[location.source];
    let snapshot = source.text().and_then(|text| read::document_at(&text, location.offset));
    snapshot.inspect_err(|problem| saved::warn(format_args!("{source} {problem}"))).ok()
}

fn digest(source: &Input) -> (Vec<(usize, Digest)>, Option<Problem>) {
    let mut digests = Vec::new();
    let keep = |offset, digest| digests.push((offset, digest));
    let problem = source.text().map_or_else(Some, |text| read::documents(&text, keep));
    (digests, problem)
}
