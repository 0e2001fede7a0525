//! A tick: counters become levels, and levels join the history.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use memleak_common::stack::{Frame, View};
use memleak_process::sync::lock;
use memleak_report::analysis::estimate::{Estimator, Exposure};
use memleak_report::analysis::{FootprintHistory, History, Level, Reading, SiteKey, bounds, net};
use memleak_report::model::{Method, Usage};

use super::Plan;
use super::tracer::{Reclaimer, Stacks, Thinner, Tracer};
use crate::overhead::{OverheadController, Status, Survey};
use crate::processes::Placer;

#[derive(Default)]
pub struct ViewLevels {
    pub history: History,
    /// As of the last tick.
    pub levels: Vec<(SiteKey, Level)>,
}

pub struct Aggregator {
    pub began: Instant,
    pub views: BTreeMap<View, ViewLevels>,
    /// At the attach and now; once the target has exited, when it was last seen.
    pub usage: Option<[Usage; 2]>,
    pub footprint: FootprintHistory,
    pub stacks: Stacks,
    pub reclaimer: Reclaimer,
    pub thinner: Thinner,
    /// How the heap or the kernel has been traced, and the share of its allocations recorded.
    pub method: Method,
    pub coverage: f64,
    /// `None` while every call is sure to be recorded.
    estimator: Option<Estimator>,
    lost_life_events: u64,
}

impl Aggregator {
    pub fn new(plan: &Plan) -> Self {
        Self {
            began: Instant::now(),
            views: BTreeMap::new(),
            usage: None,
            footprint: FootprintHistory::of_ticks(),
            stacks: Stacks::default(),
            reclaimer: Reclaimer::new(plan.settings.limits.stacks),
            thinner: Thinner::new(plan.settings.limits.blocks, plan.budget.sampling),
            method: Method::EveryCall,
            coverage: 1.0,
            estimator: (!plan.budget.is_exact()).then(Estimator::default),
            lost_life_events: 0,
        }
    }

    /// For a report it is `thorough`, whatever that costs.
    pub fn tick(
        &mut self,
        tracer: &Tracer,
        controller: &OverheadController,
        thorough: bool,
    ) -> Result<Reading> {
        if thorough {
            tracer.health.check()?;
        }
        let lost = tracer.maps.counters()?.lost_life_events;
        let (ended, usage) = {
            let mut manager = lock(&tracer.manager);
            let ended = manager.tick(std::mem::replace(&mut self.lost_life_events, lost) != lost);
            (ended, manager.usage())
        };
        tracer.end_unasked_regions()?;
        if !ended.is_empty() {
            tracer.maps.release_blocks(&ended)?;
        }

        self.usage = usage.or(self.usage);
        if let Some([start, end]) = usage {
            let gained = end.footprint_bytes() as f64 - start.footprint_bytes() as f64;
            self.footprint.push(self.began.elapsed().as_secs_f64(), gained);
        }
        let usage = self.usage.map(|[_, end]| end);
        let anonymous = usage.map(|usage| usage.anonymous_bytes + usage.swap_bytes);
        let (reading, status) = controller.between_bursts(|| {
            tracer.maps.reading(self.began.elapsed().as_secs_f64(), anonymous)
        });
        let reading = reading?;
        let mut blocks = self.block_levels(&reading, status, &controller.timers());
        lock(&tracer.regions).refresh(thorough);
        let views = tracer.views();
        self.views.retain(|view, _| views.contains(view));
        for view in views {
            let aggregator = self.views.entry(view).or_default();
            aggregator.levels = match view {
                View::Heap | View::Kernel => std::mem::take(&mut blocks),
                _ => lock(&tracer.regions).regions.levels(view),
            };
            aggregator.history.push(
                reading.seconds,
                &aggregator.levels,
                usage.as_ref().map(Usage::resident_bytes),
            );
        }
        // Before the update, since a stack that is newer than the reading would seem to hold nothing.
        if !thorough {
            self.reclaimer.tick(tracer, &mut self.stacks, &reading)?;
            self.thinner.tick(&tracer.maps, &reading)?;
        }
        self.update_stacks(tracer)?;
        controller.find_landmark(status.needs_landmark.then(|| self.survey(status.exposure)));
        Ok(reading)
    }

    fn survey(&self, exposure: Exposure) -> Survey<'_> {
        let levels = self.views.get(&View::Heap).into_iter().flat_map(|heap| &heap.levels);
        let sites =
            levels.filter_map(|(key, level)| Some((&*self.stacks.get(key.stack)?.frames, level)));
        Survey { sites: sites.collect(), coverage: self.coverage, exposure }
    }

    fn block_levels(
        &mut self,
        reading: &Reading,
        status: Status,
        timers: &[Frame],
    ) -> Vec<(SiteKey, Level)> {
        self.method = status.method;
        if self.thinner.has_thinned {
            self.method = self.method.max(Method::Sampled);
            self.estimator.get_or_insert_default();
        }
        if let Some(estimator) = &mut self.estimator {
            estimator.update(reading, status.exposure);
            if self.method != Method::EveryCall {
                if !timers.is_empty() {
                    estimator.timers = self.stacks.through(timers).collect();
                }
                let mut estimates = estimator.estimates();
                if let Some([_, usage]) = self.usage {
                    bounds::fit_into(&mut estimates.levels, usage);
                }
                self.coverage = estimates.coverage;
                if let Some(heap) = self.views.get_mut(&View::Heap) {
                    for (site, factor) in estimates.revisions {
                        heap.history.revise(site, factor);
                    }
                }
                return estimates.levels;
            }
        }
        net::levels(&reading.site_counters, &reading.classes)
    }

    pub fn update_stacks(&mut self, tracer: &Tracer) -> Result<()> {
        let placer = Placer::new(&lock(&tracer.manager));
        Ok(self.stacks.update(&tracer.maps, placer)?)
    }
}
