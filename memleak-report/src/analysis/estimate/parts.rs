//! Weighs each site's survivors against their size class, at one pace.

use memleak_common::accounting::SiteCountersKey;
use memleak_common::class::SizeClass;
use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;

use super::balance::Doubts;
use super::scaled::poisson;
use super::survivors::{Deaths, Scale, Stock, Survivors};
use super::{Estimator, ratio};
use crate::analysis::Estimate;

/// What an allocator usually adds to a request.
const PADDING: f64 = 12.0;

/// One site's blocks of one class, at one pace.
pub struct Part<'a> {
    pub key: SiteCountersKey,
    pub survivors: &'a Survivors,
    pub stock: Stock,
    pub surely_alive: f64,
    pub net: Estimate,
    replaces: bool,
}

impl Part<'_> {
    pub fn footprint(&self) -> f64 {
        self.net.value * (self.survivors.size() + PADDING)
    }

    /// The share of its blocks that is growth, if up to `bytes` of its footprint are a mistake.
    pub fn share_beyond(&self, bytes: f64) -> f64 {
        let Stock { likely, possible, possible_low, .. } = self.stock;
        if self.replaces || likely.min(possible_low) <= possible / 2.0 {
            return 0.0;
        }
        ratio((self.footprint() - bytes).max(0.0), self.footprint()) * self.net.value / possible
    }
}

impl Estimator {
    /// Every site's share of every class, always in the same order. Deaths are taken to be noticed
    /// as often as they would be at `notice_pace`.
    pub(super) fn parts(&self, pace: f64, notice_pace: f64) -> Vec<Part<'_>> {
        let mut all: Vec<_> = self.survivors.iter().collect();
        all.sort_unstable_by_key(|(key, _)| (key.class, key.stack));
        let mut by_site = FxHashMap::<StackId, Deaths>::default();
        for (key, survivors) in &all {
            let site = by_site.entry(key.stack).or_default();
            *site = site.and(survivors.deaths());
        }

        let mut parts = Vec::with_capacity(all.len());
        for members in all.chunk_by(|a, b| a.0.class == b.0.class) {
            let in_class =
                members.iter().fold(Deaths::default(), |sum, (_, s)| sum.and(s.deaths()));
            let stock = |&(key, survivors): &(&SiteCountersKey, &Survivors)| {
                // A class's addresses are interchangeable, so its other sites show how soon a dead
                // block's is seen again. Halved, since theirs may be the busier addresses.
                let own = survivors.deaths();
                let by_peers =
                    ratio(poisson(in_class.found - own.found).0, in_class.among - own.among);
                let notice = self.exposure.watch_chance(notice_pace).max(by_peers / 2.0);
                survivors
                    .stock(Scale { pace: self.pace_of(*key, pace), notice }, by_site[&key.stack])
            };
            let stocks: Vec<_> = members.iter().map(stock).collect();
            let new =
                || members.iter().zip(&stocks).map(|((_, s), stock)| stock.times(s.new_share()));
            let class = members[0].0.class;
            let shares = self.balances[usize::from(class.0)].share_out(
                new(),
                pace,
                self.doubts(class, pace),
            );
            for ((&(&key, survivors), &stock), new) in members.iter().zip(&stocks).zip(new()) {
                parts.push(Part {
                    key,
                    survivors,
                    stock,
                    surely_alive: shares.surely_alive(stock),
                    net: shares.net(new),
                    replaces: shares.replaces(),
                });
            }
        }
        parts
    }

    fn doubts(&self, class: SizeClass, pace: f64) -> Doubts {
        let index = usize::from(class.0);
        let balance = &self.balances[index];
        let misplaced = if class >= SizeClass::of_slab_request(0) {
            (self.unclassed.0 + self.unclassed.1.unseen * pace).max(0.0)
        } else if balance.has_unrecorded() {
            // glibc may serve a request from the next larger chunk, whose free then counts there.
            (-self.balances[index + 1].value(pace)).max(0.0)
        } else {
            0.0
        };
        let slowdown = ratio(self.exposure.pace.high, self.exposure.clock_pace).max(1.0);
        Doubts { misplaced, slowdown }
    }
}
