//! The footprint across snapshots. The kernel's figures are absolute, so unlike a site's gains they
//! also show what happened between the windows.

use jiff::Timestamp;

use super::judge::LONG_TRACE_SECONDS;
use super::lives::{Life, Service};
use crate::analysis::FootprintHistory;
use crate::analysis::verdict::MIN_WINDOWS;
use crate::model::{Footprint, Pattern, Verdict};
use crate::units;

/// `own` is the footprint of the newest snapshot. `service` has at least one life.
pub(super) fn judge(
    service: &Service,
    since: Option<Timestamp>,
    own: Option<Footprint>,
) -> Footprint {
    let (lives, last) = (&service.lives, service.lives.len() - 1);
    let is_enough = |life: &Life| life.entries.len() >= MIN_WINDOWS;
    let earlier = lives[..last].iter().rposition(is_enough);
    let first = if is_enough(&lives[last]) { last } else { earlier.unwrap_or(0) };
    let mut footprint = sum(&lives[first..], since);
    let gained = sum(&lives[last..], since).judgement.net_bytes;

    // Its own ticks are better evidence than the few snapshots of a long trace.
    if let Some(own) = own.filter(|own| own.seconds.last() >= Some(&LONG_TRACE_SECONDS))
        && footprint.judgement.verdict == Verdict::Undecided
    {
        footprint = own;
    }
    if footprint.judgement.verdict == Verdict::Growing
        && let Some(before) = earlier.map(|at| sum(&lives[at..=at], since).judgement)
        && before.verdict == Verdict::Stable
        && (first < last || before.net_bytes >= gained)
    {
        let evidence = "is filling again; before the restart it levelled off".into();
        footprint.judgement.set_pattern(Pattern::Refilling, evidence);
    }
    let windows: usize = lives[first..].iter().map(|life| life.entries.len()).sum();
    if windows < MIN_WINDOWS && footprint.seconds.last() < Some(&LONG_TRACE_SECONDS) {
        let size = units::bytes(gained.unwrap_or(0) as f64);
        let evidence = format!(
            "changed by {size} in only {windows} of the {MIN_WINDOWS} windows needed; recording {} \
             more would decide it",
            MIN_WINDOWS - windows
        );
        footprint.judgement.set_pattern(Pattern::Steps, evidence);
    }
    footprint
}

/// The gains within each life, one after the other.
fn sum(lives: &[Life], since: Option<Timestamp>) -> Footprint {
    let mut history = FootprintHistory::of_windows();
    let (mut seconds, mut gained) = (0.0, 0.0);
    for life in lives {
        let mut points = Vec::new();
        for entry in &life.entries {
            let Some(memory) = entry.memory else { continue };
            if since.is_none_or(|since| entry.window.start >= since) {
                points.push((entry.window.start, memory.start.footprint_bytes() as f64));
            }
            points.push((entry.window.end(), memory.end.footprint_bytes() as f64));
        }
        points.sort_by_key(|&(time, _)| time);
        points.dedup_by_key(|&mut (time, _)| time);
        for [(then, before), (now, after)] in points.array_windows() {
            seconds += now.duration_since(*then).as_secs_f64();
            gained += after - before;
            history.push(seconds, gained);
        }
    }
    history.judge()
}
