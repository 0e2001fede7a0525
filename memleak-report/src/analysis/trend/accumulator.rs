//! Adds up windows, and judges the sums.

use memleak_common::stack::StackId;

use super::SnapshotLocation;
use super::digest::Sign;
use super::gains::{Gain, Sites};
use super::lives::Life;
use crate::analysis::verdict::{self, MIN_WINDOWS};
use crate::analysis::{History, Level, SiteKey};
use crate::model::{Judgement, Pattern};
use crate::units;

/// Gains that could be chance are believed at this many standard errors, which takes 13 windows,
/// and are worth a doubt at this many, which takes 7.
const BEYOND_CHANCE: f64 = 3.5;
const SUSPICIOUS: f64 = 2.5;

pub(super) struct Accumulator {
    history: History,
    pub windows: usize,
    /// By site.
    pub site_gains: Vec<SiteGains>,
}

#[derive(Clone, Default)]
pub(super) struct SiteGains {
    pub all: Sums,
    /// Of the later half of the windows.
    later: Sums,
    signs: [usize; Sign::ALL.len()],
    /// In how many windows it gained, and the last of them, counted from 1.
    rises: usize,
    pub last_rise: usize,
    /// The newest snapshot that lists it.
    pub location: Option<SnapshotLocation>,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    pub bytes: f64,
    /// The part of `bytes` from windows with a fickle sign.
    fickle: f64,
    lost: f64,
    squares: f64,
}

impl Sums {
    fn add(&mut self, gain: Gain) {
        self.bytes += gain.bytes;
        self.fickle += if gain.sign.is_fickle() { gain.bytes } else { 0.0 };
        self.lost -= gain.bytes.min(0.0);
        self.squares += gain.bytes.powi(2);
    }

    /// Whether the windows did not show the gain from within, or took much of it back.
    fn is_unsupported(&self) -> bool {
        self.fickle > self.bytes / 2.0 || self.lost > self.bytes / 10.0
    }

    fn standard_errors(&self) -> f64 {
        self.bytes / self.squares.sqrt().max(1.0)
    }
}

impl SiteGains {
    /// The errors of separate windows add up to a random walk, which often looks like a climb. So
    /// where the sum is all the evidence, this is how far it is from chance.
    fn significance(&self) -> f64 {
        match (self.all.is_unsupported(), self.later.is_unsupported()) {
            (_, false) if self.later.bytes > self.all.lost * 5.0 => f64::INFINITY,
            (true, _) => self.all.standard_errors().max(self.later.standard_errors()),
            (false, true) => self.later.standard_errors(),
            (false, false) => f64::INFINITY,
        }
    }

    fn is_mostly(&self, sign: Sign) -> bool {
        self.signs[sign as usize] * 2 >= self.signs.iter().sum::<usize>().max(1)
    }
}

fn key(site: usize) -> SiteKey {
    SiteKey { stack: StackId(site as u64), backing: None }
}

impl Accumulator {
    pub fn of(lives: &[Life], sites: &Sites) -> Self {
        let expected: usize = lives.iter().map(|life| sites.entries(life).len()).sum();
        let site_gains = vec![SiteGains::default(); sites.len()];
        let mut accumulator = Self { history: History::of_windows(), windows: 0, site_gains };
        for life in lives {
            // Each process allocates once at its start, and those steps are not a staircase.
            let mut is_starting = lives.len() > 1;
            sites.walk(life, |stretch| {
                accumulator.windows += 1;
                for mut gain in stretch.gains {
                    if is_starting && gain.sign != Sign::Climbing {
                        gain.bytes = 0.0;
                    }
                    accumulator.add_gain(
                        gain,
                        stretch.entry.location,
                        accumulator.windows * 2 > expected,
                    );
                }
                accumulator.close_window(stretch.seconds);
                is_starting = false;
            });
        }
        accumulator
    }

    /// How much time the windows cover.
    pub fn seconds(&self) -> f64 {
        self.history.seconds()
    }

    fn add_gain(&mut self, gain: Gain, location: SnapshotLocation, is_later: bool) {
        let gains = &mut self.site_gains[gain.site];
        gains.location = Some(location);
        gains.all.add(gain);
        if is_later {
            gains.later.add(gain);
            gains.signs[gain.sign as usize] += 1;
        }
        if gain.bytes > 0.0 && gains.last_rise < self.windows {
            (gains.rises, gains.last_rise) = (gains.rises + 1, self.windows);
        }
    }

    fn close_window(&mut self, seconds: f64) {
        let sums = self.site_gains.iter().map(|gains| gains.all.bytes).enumerate();
        let levels: Vec<_> = (sums.filter(|&(_, bytes)| bytes != 0.0))
            .map(|(site, bytes)| (key(site), Level::of(bytes)))
            .collect();
        self.history.push(self.seconds() + seconds, &levels, None);
    }

    pub fn judge(&self, site: usize) -> Judgement {
        let mut judgement = Judgement { series: Vec::new(), ..self.history.judge(key(site)) };
        if let Some((pattern, evidence)) = (judgement.pattern)
            .filter(|_| self.windows >= MIN_WINDOWS)
            .and_then(|pattern| self.explain(&self.site_gains[site], pattern))
        {
            judgement.set_pattern(pattern, evidence);
        }
        judgement
    }

    /// Weighs the pattern of the sum against what the windows showed from within.
    fn explain(&self, gains: &SiteGains, of_sum: Pattern) -> Option<(Pattern, String)> {
        let count = |count: usize| units::count(count as u64);
        let (windows, rises) = (count(self.windows), count(gains.rises));
        let significance = gains.significance();
        let is_rising = matches!(of_sum, Pattern::Climbing | Pattern::Drifting);
        Some(if of_sum == Pattern::Climbing && significance > BEYOND_CHANCE {
            let (gained, traced) = (units::bytes(gains.all.bytes), units::seconds(self.seconds()));
            (
                of_sum,
                format!("gained in {rises} of {windows} windows, {gained} in {traced} of tracing"),
            )
        } else if gains.is_mostly(Sign::Contested) {
            (Pattern::Contested, verdict::CONTESTED.into())
        } else if gains.is_mostly(Sign::Unproven) {
            (Pattern::Unproven, verdict::UNPROVEN.into())
        } else if is_rising && (significance > SUSPICIOUS || gains.is_mostly(Sign::Climbing)) {
            let evidence = format!(
                "higher after {rises} of {windows} windows, which may be chance; as many again would tell"
            );
            (Pattern::Drifting, evidence)
        } else if gains.is_mostly(Sign::Replacing) {
            (
                Pattern::Replacing,
                format!("replaces what it holds, with no steady gain over {windows} windows"),
            )
        } else if of_sum == Pattern::Level || gains.is_mostly(Sign::Swinging) {
            let evidence = match self.windows - gains.last_rise {
                _ if gains.rises == 0 => format!("no gain in any of {windows} windows"),
                ..=1 => format!("no steady gain over {windows} windows"),
                idle => format!("no gain in the last {} of {windows} windows", count(idle)),
            };
            (Pattern::Level, evidence)
        } else if of_sum == Pattern::Climbing {
            (
                Pattern::Drifting,
                format!(
                    "gains and loses by turns over {windows} windows; as many again would tell"
                ),
            )
        } else {
            return None;
        })
    }
}
