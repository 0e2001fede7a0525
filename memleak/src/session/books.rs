//! A tick: counters become levels, and levels join the history.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use memleak_common::stack::{StackId, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Plan;
use crate::analysis::estimate::Estimator;
use crate::analysis::{History, Level, SiteKey, net};
use crate::snapshot::{Method, Usage};
use crate::sync::lock;
use crate::tracer::budget::{Governor, Status};
use crate::tracer::{Reading, Stacks, Tracer};

/// Stacks are reclaimed when this many modules have been added since they last were.
const NEW_MODULES: usize = 256;

#[derive(Default)]
pub struct ViewBooks {
    pub history: History,
    /// As of the last tick.
    pub levels: Vec<(SiteKey, Level)>,
}

pub struct Books {
    pub began: Instant,
    pub views: BTreeMap<View, ViewBooks>,
    pub stacks: Stacks,
    /// How many stacks have been dropped to make room.
    pub reclaimed: u64,
    /// How the heap or the kernel has been traced, and the share of its allocations recorded.
    pub method: Method,
    pub coverage: f64,
    /// `None` if every call is sure to be seen.
    estimator: Option<Estimator>,
    most_stacks: usize,
    modules_kept: usize,
    lost_life_events: u64,
    /// How many allocations each stack had made at the last tick, kept while the table is crowded.
    activity: FxHashMap<StackId, u64>,
}

impl Books {
    pub fn new(plan: &Plan) -> Self {
        Self {
            began: Instant::now(),
            views: BTreeMap::new(),
            stacks: Stacks::default(),
            reclaimed: 0,
            method: Method::EveryCall,
            coverage: 1.0,
            estimator: (!plan.budget.is_exact()).then(Estimator::default),
            most_stacks: plan.settings.limits.stacks as usize,
            modules_kept: 0,
            lost_life_events: 0,
            activity: FxHashMap::default(),
        }
    }

    /// For a report it is `thorough`, whatever that costs.
    pub fn tick(
        &mut self,
        tracer: &Tracer,
        governor: &Governor,
        thorough: bool,
    ) -> Result<Reading> {
        let lost = tracer.kernel.counters()?.lost_life_events;
        let (ended, usage) = {
            let mut follower = lock(&tracer.follower);
            let ended = follower.tend(std::mem::replace(&mut self.lost_life_events, lost) != lost);
            (ended, follower.traced.iter().map(|traced| traced.usage[1]).reduce(|a, b| a + b))
        };
        if !ended.is_empty() {
            tracer.kernel.release_blocks(&ended)?;
        }

        let anonymous = usage.map(|usage| usage.anonymous_bytes + usage.swap_bytes);
        let (reading, status) = governor.between_bursts(|| {
            Reading::take(&tracer.kernel, self.began.elapsed().as_secs_f64(), anonymous)
        });
        let reading = reading?;
        let mut blocks = self.block_levels(&reading, status);
        lock(&tracer.regions).refresh(thorough);
        for view in tracer.views() {
            let books = self.views.entry(view).or_default();
            books.levels = match view {
                View::Heap | View::Kernel => std::mem::take(&mut blocks),
                _ => lock(&tracer.regions).regions.levels(view),
            };
            books.history.push(
                reading.seconds,
                &books.levels,
                usage.as_ref().map(Usage::resident_bytes),
            );
        }
        self.update_stacks(tracer)?;
        if !thorough {
            self.reclaim(tracer, &reading)?;
        }
        Ok(reading)
    }

    fn block_levels(&mut self, reading: &Reading, status: Status) -> Vec<(SiteKey, Level)> {
        self.method = status.method;
        if let Some(estimator) = &mut self.estimator {
            estimator.update(reading, status.exposure);
            if status.method != Method::EveryCall {
                let estimates = estimator.estimates();
                self.coverage = estimates.coverage;
                return estimates.levels;
            }
        }
        net::levels(&reading.tallies, &reading.classes)
    }

    pub fn update_stacks(&mut self, tracer: &Tracer) -> Result<()> {
        let layouts: Vec<_> = lock(&tracer.follower)
            .traced
            .iter()
            .filter_map(|traced| traced.described.layout.clone())
            .collect();
        // Only if the processes agree on what lies at the address.
        let place = |address| {
            let mut frames = layouts.iter().filter_map(|layout| layout.frame_at(address));
            frames.next().filter(|&first| frames.all(|frame| frame == first))
        };
        Ok(self.stacks.update(&tracer.kernel, place)?)
    }

    /// When the stack table is three quarters full, drops the stacks that hold nothing and made no
    /// call since the last tick, and then the modules that only they passed through.
    fn reclaim(&mut self, tracer: &Tracer, reading: &Reading) -> Result<()> {
        let crowded = self.stacks.stored.max(reading.tallies.len() / 4) > self.most_stacks / 4 * 3;
        if !crowded
            && lock(&tracer.follower).images.modules.count() < self.modules_kept + NEW_MODULES
        {
            self.activity.clear();
            return Ok(());
        }
        let mut in_use: FxHashSet<_> = View::ALL.into_iter().map(StackId::lost).collect();
        in_use.extend(lock(&tracer.regions).regions.stacks());
        let mut activity = FxHashMap::<_, u64>::default();
        for (key, tally) in &reading.tallies {
            *activity.entry(key.stack).or_default() += tally.allocated.records;
            if tally.outstanding().records > 0 {
                in_use.insert(key.stack);
            }
        }
        in_use.extend(
            activity
                .iter()
                .filter(|&(id, calls)| self.activity.get(id) != Some(calls))
                .map(|(id, _)| id),
        );
        self.reclaimed += activity.keys().filter(|id| !in_use.contains(id)).count() as u64;
        self.activity = activity;

        for id in self.stacks.reclaim(&tracer.kernel, &reading.tallies, &in_use)? {
            lock(&tracer.regions).regions.forget_stack(id);
        }
        let mut follower = lock(&tracer.follower);
        let mapped = follower.traced.iter().flat_map(|traced| traced.described.modules());
        let used = self.stacks.modules().chain(mapped).collect();
        follower.images.modules.retain(&used);
        self.modules_kept = follower.images.modules.count();
        Ok(())
    }
}
