//! When to trace, and when to take snapshots.

use std::time::{Duration, Instant};

const DEFAULT_DURATION: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Kind {
    Once {
        duration: Duration,
    },
    /// Attached throughout, or for `limit` in all.
    Continuous {
        every: Duration,
        limit: Option<Duration>,
    },
    /// Attached for the start of each period.
    Windows {
        every: Duration,
        duration: Duration,
    },
}

pub struct Schedule {
    kind: Kind,
    /// When the first trace began, or until then the command; and when the current one did.
    first: Instant,
    current: Option<Instant>,
}

impl Schedule {
    pub fn new(duration: Option<Duration>, every: Option<Duration>) -> Self {
        let kind = match (duration, every) {
            (_, None) => Kind::Once { duration: duration.unwrap_or(DEFAULT_DURATION) },
            (Some(duration), Some(every)) if duration < every => Kind::Windows { every, duration },
            (_, Some(every)) => {
                Kind::Continuous { every, limit: duration.filter(|&limit| limit > every) }
            }
        };
        Self { kind, first: Instant::now(), current: None }
    }

    pub fn repeats(&self) -> bool {
        !matches!(self.kind, Kind::Once { .. })
    }

    /// Whether it detaches between snapshots.
    pub fn has_breaks(&self) -> bool {
        matches!(self.kind, Kind::Windows { .. })
    }

    /// When to stop, even if the target is not running then.
    pub fn end(&self) -> Option<Instant> {
        match self.kind {
            Kind::Continuous { limit, .. } => limit.map(|limit| self.first + limit),
            _ => None,
        }
    }

    pub fn begin_trace(&mut self, now: Instant) {
        if self.current.replace(now).is_none() {
            self.first = now;
        }
    }

    /// When the next snapshot is due, and whether it is the last of this trace.
    pub fn next_snapshot(&self, now: Instant) -> (Instant, bool) {
        let began = self.current.unwrap_or(now);
        match self.kind {
            Kind::Once { duration } | Kind::Windows { duration, .. } => (began + duration, true),
            Kind::Continuous { every, .. } => {
                let next = next_beat(began, every, now);
                self.end().filter(|&end| end <= next).map_or((next, false), |end| (end, true))
            }
        }
    }

    /// When to attach again, if ever.
    pub fn next_trace(&self, now: Instant) -> Option<Instant> {
        match self.kind {
            Kind::Once { .. } => None,
            Kind::Continuous { .. } => self.end().is_none_or(|end| now < end).then_some(now),
            Kind::Windows { every, .. } => Some(next_beat(self.first, every, now)),
        }
    }
}

/// The first whole number of periods after `start` that is later than `now`. Beats that were
/// missed, as on a host that was suspended, are not made up for.
fn next_beat(start: Instant, period: Duration, now: Instant) -> Instant {
    let into = now.saturating_duration_since(start).as_nanos() % period.as_nanos();
    now + period - Duration::from_nanos_u128(into)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As of `now` seconds into the first trace: the next snapshot, whether it ends that trace, and
    /// the next trace.
    fn plan(duration: Option<u64>, every: Option<u64>, now: u64) -> (u64, bool, Option<u64>) {
        let mut schedule =
            Schedule::new(duration.map(Duration::from_secs), every.map(Duration::from_secs));
        let start = Instant::now();
        schedule.begin_trace(start);
        let now = start + Duration::from_secs(now);
        let (snapshot, is_last) = schedule.next_snapshot(now);
        (
            (snapshot - start).as_secs(),
            is_last,
            schedule.next_trace(now).map(|next| (next - start).as_secs()),
        )
    }

    #[test]
    fn duration_is_the_whole_run_or_the_traced_part_of_each_period() {
        assert_eq!(plan(None, None, 0), (60, true, None));
        assert_eq!(plan(None, Some(300), 1000), (1200, false, Some(1000)));
        assert_eq!(plan(Some(1000), Some(300), 901), (1000, true, Some(901)));
        assert_eq!(plan(Some(1000), Some(300), 1000).2, None);
        assert_eq!(plan(Some(60), Some(300), 60), (60, true, Some(300)));
    }
}
