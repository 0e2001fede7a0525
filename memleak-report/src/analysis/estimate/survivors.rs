//! How many of a site's blocks are still alive, when their frees may have gone unseen.
//!
//! A block that outlives its burst is only a *survivor*. It is found dead if a later burst sees it
//! freed, or sees its address handed out again. Each death is noticed with at least the chance
//! that the probes were watching, so a few deaths found stand for many, and none for hardly any.

use memleak_common::accounting::{Amount, SiteCounters};
use memleak_common::control::Weight;

use super::ratio;
use super::scaled::{Scaled, interval, poisson};

/// The blocks of one site in one size class.
#[derive(Clone, Copy, Default)]
pub struct Survivors {
    counts: SiteCounters,
    /// Those that had not been seen freed when the last gap came. Later ones are known to be alive.
    doubtful: Amount,
    allocated: Scaled,
    kept: Scaled,
}

/// What the survivors amount to, in blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stock {
    /// The least that were born since the last gap, and so are known to be alive.
    pub known: f64,
    /// The least that are alive if every death had its chance to be noticed, and the best guess.
    pub sure: f64,
    pub likely: f64,
    /// Those that have not been found dead, and the 95% interval of that figure.
    pub possible: f64,
    pub possible_low: f64,
    pub possible_high: f64,
}

impl Stock {
    pub fn times(self, share: f64) -> Self {
        Self {
            known: self.known * share,
            sure: self.sure * share,
            likely: self.likely * share,
            possible: self.possible * share,
            possible_low: self.possible_low * share,
            possible_high: self.possible_high * share,
        }
    }
}

/// How many survivors were found dead, in records.
#[derive(Clone, Copy, Default)]
pub struct Deaths {
    pub found: f64,
    pub among: f64,
}

impl Deaths {
    pub fn and(self, other: Self) -> Self {
        Self { found: self.found + other.found, among: self.among + other.among }
    }

    /// The share that is alive if `dead` have died.
    fn spared(self, dead: f64) -> f64 {
        (1.0 - dead / self.among.max(1.0)).max(0.0)
    }
}

/// What one reading added to a class's balance, in records.
#[derive(Clone, Copy, Default)]
pub struct Gain(pub f64);

/// How the figures are to be scaled.
#[derive(Clone, Copy)]
pub struct Scale {
    pub pace: f64,
    /// The least chance that a death is noticed.
    pub notice: f64,
}

/// The blocks that were not freed in the epoch of their birth.
fn kept(counts: &SiteCounters) -> Amount {
    SiteCounters { gone: Amount::default(), ..*counts }.outstanding()
}

impl Survivors {
    /// Takes in the next reading of the tally. `gap` says that tracing was interrupted since the last.
    pub fn update(&mut self, counts: &SiteCounters, stretch: f64, gap: bool) -> Gain {
        if counts.allocated.records < self.counts.allocated.records {
            // The tally was reclaimed and begun again.
            *self = Self::default();
        }
        let (before, now) = (kept(&self.counts), kept(counts));
        let records = now.records as f64 - before.records as f64;
        let made = counts.allocated.records - self.counts.allocated.records;
        self.allocated.add(
            counts.allocated.count() - self.counts.allocated.count(),
            made as f64,
            stretch,
        );
        self.kept.add((now.count() - before.count()).max(0.0), records.max(0.0), stretch);
        if now.weight < self.doubtful.weight {
            // An address space has ended, and its blocks with it.
            self.kept.shrink(now.count() / self.doubtful.count());
            self.doubtful = now;
        }
        if gap {
            self.doubtful = now;
        }
        // A block that grew out of an older one took that one's place.
        let inherited = counts.inherited.records.wrapping_sub(self.counts.inherited.records);
        self.counts = *counts;
        Gain(records - inherited.cast_signed() as f64)
    }

    pub fn deaths(&self) -> Deaths {
        let among = self.doubtful.records;
        Deaths { found: self.counts.gone.records.min(among) as f64, among: among as f64 }
    }

    /// `site` has the deaths among the site's blocks of all sizes.
    pub fn stock(&self, scale: Scale, site: Deaths) -> Stock {
        let (own, notice) = (self.deaths(), scale.notice.max(f64::MIN_POSITIVE));
        let possible = own.spared(own.found);
        let sure = own.spared(poisson(own.found).1 / notice);
        let mut likely = own.spared(own.found / notice);
        if sure == 0.0 {
            // Too few to tell by themselves.
            likely = likely.min(site.spared(site.found / notice));
        }

        let fresh =
            kept(&self.counts).count() - self.doubtful.count().max(self.counts.gone.count());
        let fresh = fresh.max(0.0);
        let unseen = self.kept.unseen * scale.pace;
        let old = self.doubtful.count() + unseen;

        let total = fresh + old * possible;
        let by_sampling =
            self.counts.variance.cast_signed().max(0) as f64 / f64::from(Weight::ONE.0);
        let by_bursts = self.kept.variance() * scale.pace.powi(2) * possible;
        let stands_for = ratio(self.allocated(scale.pace), self.records());
        let (low, high) = interval(total, by_sampling + by_bursts, (stands_for - 1.0).max(0.0));
        let low = low.max(self.counts.outstanding().records as f64).min(total);
        Stock {
            known: fresh * ratio(low, total),
            sure: (fresh + old * sure) * ratio(low, total),
            likely: fresh + old * likely,
            possible: total,
            possible_low: low,
            possible_high: high,
        }
    }

    /// The blocks that were not seen freed in their own epoch, and those that they stand for.
    pub fn kept(&self, pace: f64) -> f64 {
        kept(&self.counts).count() + self.kept.unseen * pace
    }

    pub fn records(&self) -> f64 {
        self.counts.allocated.records as f64
    }

    pub fn allocated(&self, pace: f64) -> f64 {
        self.counts.allocated.count() + self.allocated.unseen * pace
    }

    pub fn allocated_size(&self) -> f64 {
        ratio(self.counts.allocated.bytes as f64, self.counts.allocated.count())
    }

    /// The mean size of the blocks that are left.
    pub fn size(&self) -> f64 {
        let left = self.counts.outstanding();
        if left.weight == 0 { self.allocated_size() } else { left.bytes as f64 / left.count() }
    }

    /// The share of the blocks left that are new, and not older ones reallocated.
    pub fn new_share(&self) -> f64 {
        1.0 - ratio(self.counts.inherited.count(), self.counts.outstanding().count()).min(1.0)
    }

    /// The bytes that reallocation was seen to add to older blocks.
    pub fn regrown_bytes(&self) -> f64 {
        let inherited = self.counts.inherited;
        (inherited.count() * self.size() - inherited.bytes as f64).max(0.0)
    }
}
