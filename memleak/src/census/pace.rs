//! When a trace counts its target again, and when it searches for holders. It reads no clock.

/// The shares of a core for counts, and for searches for holders.
const SHARES: Shares = Shares { counts: 0.03, searches: 0.015 };
/// The same while an answer waits for them: for the counts that a first verdict takes, and for the
/// search that tells one site from others.
const URGENT: Shares = Shares { counts: 0.12, searches: 0.06 };
/// The same once there is a history, for as long as the footprint stays as it was.
const STEADY: Shares = Shares { counts: 0.003, searches: 0.002 };

const FIRST_COUNTS: u32 = 12;
const HISTORY_COUNTS: u32 = 40;
const HISTORY_SECONDS: f64 = 60.0;
/// The shares of the footprint by which it must move to be worth a count, and a search.
const MOVED: Shares = Shares { counts: 0.01, searches: 0.05 };
/// Counts come often at first, so that a short trace has a history too.
const PAUSES: std::ops::RangeInclusive<f64> = 0.2..=2.0;
const MIN_SEARCH_PAUSE: f64 = 4.0;

struct Shares {
    counts: f64,
    searches: f64,
}

/// The target at one moment.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Since the attach.
    pub seconds: f64,
    pub footprint_bytes: u64,
    /// Whether a site is sought that a search could tell from others.
    pub is_urgent: bool,
}

/// When a count ended, and the CPU seconds that it took.
type Done = (Moment, f64);

#[derive(Default)]
pub struct Pace {
    counts: u32,
    /// With the CPU seconds of the last one that had no search.
    last_count: Option<Done>,
    last_search: Option<Done>,
}

impl Pace {
    pub fn counted(&mut self, now: Moment, cpu: f64, searched: bool) {
        self.counts += 1;
        // A search takes many times as long as a count.
        let alone = self.last_count.map_or(cpu / 15.0, |(_, cpu)| cpu);
        self.last_count = Some((now, if searched { alone } else { cpu }));
        self.last_search = searched.then_some((now, cpu)).or(self.last_search);
    }

    /// Has the next count search for holders, whenever the last did.
    pub fn forget_search(&mut self) {
        self.last_search = None;
    }

    /// The seconds until it is worth asking [`Self::is_count_due`].
    pub fn pause(&self, seconds: f64) -> f64 {
        let share = if self.counts < FIRST_COUNTS { URGENT.counts } else { SHARES.counts };
        let least = (seconds / 60.0).clamp(*PAUSES.start(), *PAUSES.end());
        least.max(self.last_count.map_or(0.0, |(_, cpu)| cpu / share))
    }

    pub fn is_count_due(&self, now: Moment) -> bool {
        self.last_count.is_none_or(|(then, cpu)| {
            !self.is_steady(then, now, MOVED.counts)
                || now.seconds - then.seconds >= cpu / STEADY.counts
        })
    }

    pub fn is_search_due(&self, now: Moment) -> bool {
        self.last_search.is_none_or(|(then, cpu)| {
            let shares = match self.is_steady(then, now, MOVED.searches) {
                true => STEADY,
                false if now.is_urgent => URGENT,
                false => SHARES,
            };
            now.seconds - then.seconds >= (cpu / shares.searches).max(MIN_SEARCH_PAUSE)
        })
    }

    fn is_steady(&self, then: Moment, now: Moment, share: f64) -> bool {
        let moved = now.footprint_bytes.abs_diff(then.footprint_bytes) as f64;
        self.counts >= HISTORY_COUNTS
            && now.seconds >= HISTORY_SECONDS
            && !now.is_urgent
            && moved < share * then.footprint_bytes as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a core in the second half of an hour, if the footprint gains `growth` a second.
    fn share(count_cpu: f64, growth: f64, is_urgent: bool) -> f64 {
        let (mut pace, mut seconds, mut spent) = (Pace::default(), 0.0, 0.0);
        while seconds < 3600.0 {
            let footprint_bytes = (1e6 * (growth * seconds).exp()) as u64;
            let now = Moment { seconds, footprint_bytes, is_urgent };
            if pace.is_count_due(now) {
                let searches = pace.is_search_due(now);
                let cpu = count_cpu * if searches { 6.0 } else { 1.0 };
                pace.counted(now, cpu, searches);
                spent += if seconds >= 1800.0 { cpu } else { 0.0 };
            }
            seconds += pace.pause(seconds);
        }
        spent / 1800.0
    }

    #[test]
    fn a_steady_target_costs_half_a_per_cent_and_one_that_moves_is_counted_often() {
        for count_cpu in [0.1, 0.3] {
            assert!((0.003..0.006).contains(&share(count_cpu, 0.0, false)), "{count_cpu}");
            assert!((0.035..0.05).contains(&share(count_cpu, 0.005, false)), "{count_cpu}");
            assert!((0.05..0.09).contains(&share(count_cpu, 0.0, true)), "{count_cpu}");
        }
    }
}
