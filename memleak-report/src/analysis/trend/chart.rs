//! A trend's timeline, and the series of its leading sites, by the wall clock.

use jiff::Timestamp;

use super::gains::Sites;
use super::lives::Service;
use crate::model::{Timeline, ViewKind};

/// Snapshots are thinned to about this many points.
const POINTS: usize = 160;

/// The timeline, and for each of `wanted` its net gain since its process was first seen. A null
/// parts one process from the next.
pub(super) fn chart(
    service: &Service,
    sites: &Sites,
    kind: ViewKind,
    start: Timestamp,
    wanted: &[usize],
) -> (Timeline, Vec<Vec<Option<i64>>>) {
    let mut timeline = Timeline::default();
    let mut series = vec![Vec::new(); wanted.len()];
    let mut columns = vec![None; sites.len()];
    for (column, &site) in wanted.iter().enumerate() {
        columns[site] = Some(column);
    }
    let total = service.entries().count();
    let stride = total.div_ceil(POINTS).max(1);
    let (mut passed, mut last_life) = (0, None);
    for (number, life) in service.lives.iter().enumerate() {
        let mut sums = vec![0.0; wanted.len()];
        sites.walk(life, |stretch| {
            for gain in &stretch.gains {
                if let Some(column) = columns[gain.site] {
                    sums[column] += gain.bytes;
                }
            }
            let entry = stretch.entry;
            let is_last =
                service.entries().next_back().is_some_and(|last| last.location == entry.location);
            let end = entry.window.end().duration_since(start).as_millis() as f64 / 1e3;
            let previous = timeline.seconds.last().copied();
            if (passed % stride == 0 || is_last) && previous < Some(end) {
                if let Some(previous) = previous.filter(|_| last_life != Some(number)) {
                    timeline.seconds.push(f64::midpoint(previous, end));
                    timeline.bytes.push(None);
                    timeline.resident_bytes.push(None);
                    series.iter_mut().for_each(|series| series.push(None));
                }
                timeline.seconds.push(end);
                timeline.bytes.push(entry.views[kind as usize].as_ref().map(|view| view.bytes));
                timeline
                    .resident_bytes
                    .push(entry.memory.map(|memory| memory.end.resident_bytes()));
                for (series, &sum) in series.iter_mut().zip(&sums) {
                    series.push(Some(sum as i64));
                }
                last_life = Some(number);
            }
            passed += 1;
        });
    }
    (timeline, series)
}
