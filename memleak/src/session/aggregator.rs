//! A tick: counters become levels, and levels join the history.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use memleak_common::stack::View;
use memleak_report::analysis::estimate::Estimator;
use memleak_report::analysis::{FootprintHistory, History, Level, Reading, SiteKey, bounds, net};
use memleak_report::model::{Census, Method, Usage};
use rustc_hash::FxHashMap;

use super::Plan;
use super::hunter::Hunter;
use super::mapping_bursts::{Facts, MappingBursts, Step};
use super::objects::ObjectHunter;
use super::recorded::Owners;
use super::trace::Running;
use super::tracer::{Reclaimer, Stacks, Thinner, Tracer};
use crate::census::CensusWorker;
use crate::overhead::{Aim, Status};

#[derive(Default)]
pub struct ViewLevels {
    pub history: History,
    /// As of the last tick.
    pub levels: Vec<(SiteKey, Level)>,
    /// How much of each site's mappings is in memory.
    pub resident: FxHashMap<SiteKey, u64>,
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
    pub hunter: Hunter,
    pub mapping_bursts: MappingBursts,
    pub objects: ObjectHunter,
    /// How the heap or the kernel has been traced, and the share of its allocations recorded.
    pub method: Method,
    pub coverage: f64,
    /// All of its allocations, if they are estimated.
    pub allocations: f64,
    /// `None` while every call is sure to be recorded.
    estimator: Option<Estimator>,
    owners: Owners,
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
            hunter: Hunter::default(),
            mapping_bursts: MappingBursts::default(),
            objects: ObjectHunter::default(),
            method: Method::EveryCall,
            coverage: 1.0,
            allocations: 0.0,
            estimator: (!plan.budget.is_exact()).then(Estimator::default),
            owners: Owners::default(),
            lost_life_events: 0,
        }
    }

    /// For a report it is `thorough`, whatever that costs.
    pub fn tick(&mut self, running: &Running, thorough: bool) -> Result<Reading> {
        let Running { tracer, controller, .. } = running;
        if thorough {
            tracer.health.check()?;
        }
        let lost = tracer.maps.counters()?.lost_life_events;
        let usage = tracer.tick(std::mem::replace(&mut self.lost_life_events, lost) != lost)?;
        self.usage = usage.or(self.usage);
        usage
            .iter()
            .for_each(|&it| self.footprint.push_usage(self.began.elapsed().as_secs_f64(), it));
        let usage = self.usage.map(|[_, end]| end);
        let (reading, status) =
            controller.between_bursts(|| tracer.maps.reading(self.began.elapsed().as_secs_f64()));
        let reading = reading?;
        let mut blocks = self.block_levels(&reading, status);
        let census = running.census.as_ref().and_then(CensusWorker::judged);
        let (seconds, coverage) = (reading.seconds, status.coverage);
        self.owners.refresh(tracer, seconds);
        if status.method == Method::Bursts {
            let live_bytes = census.as_ref().and_then(|it| it.live_bytes(&tracer.allocators()));
            live_bytes.into_iter().for_each(|bytes| bounds::fit_into_census(&mut blocks, bytes));
            self.hunter.tick(running, &mut self.owners, census.as_deref(), &reading, coverage)?;
            let otherwise = if live_bytes.is_some() { Aim::Nothing } else { Aim::Everything };
            controller.set_aim(self.hunter.classes().copied().map_or(otherwise, Aim::Classes));
        }
        self.objects.tick(running, &mut self.owners, census.as_deref(), seconds, coverage)?;
        tracer.refresh_regions(thorough);
        let views = tracer.views();
        let burst = self.mapping_bursts.window(reading.seconds);
        self.views.retain(|view, _| views.contains(view) || *view == View::Mmap && burst.is_some());
        for &view in &views {
            let ViewLevels { history, levels, resident } = self.views.entry(view).or_default();
            *levels = match view {
                View::Heap | View::Kernel => std::mem::take(&mut blocks),
                _ => tracer.region_levels(view),
            };
            if view == View::Mmap && (thorough || burst.is_some()) {
                *resident = tracer.resident_mappings();
            }
            let seconds =
                burst.filter(|_| view == View::Mmap).map_or(reading.seconds, |(_, lasted)| lasted);
            history.push(seconds, levels, usage.as_ref().map(Usage::resident_bytes));
        }
        if let Some(census) =
            census.filter(|_| !thorough && (views == [View::Heap] || burst.is_some()))
        {
            self.switch_mapping_hooks(tracer, &census, &reading)?;
        }
        // Before the update, since a stack that is newer than the reading would seem to hold nothing.
        if !thorough {
            let mappings = self.views.get(&View::Mmap).into_iter().flat_map(|view| &view.levels);
            let kept = mappings.filter(|_| burst.is_some()).map(|(key, _)| key.stack);
            self.reclaimer.tick(tracer, &mut self.stacks, &reading, kept)?;
            self.thinner.tick(&tracer.maps, &reading)?;
        }
        self.update_stacks(tracer)?;
        Ok(reading)
    }

    fn switch_mapping_hooks(
        &mut self,
        tracer: &Tracer,
        census: &Census,
        reading: &Reading,
    ) -> Result<()> {
        let grows = |view: &ViewLevels| {
            view.levels.iter().any(|&(key, _)| view.history.judge(key).is_finding())
        };
        let facts = Facts {
            seconds: reading.seconds,
            cpu: reading.region_cpu(),
            mappings_grow: census
                .groups
                .iter()
                .any(|it| it.is_mapping() && it.judgement.is_finding()),
            site_grows: self.views.get(&View::Mmap).is_some_and(grows),
            slows_all_calls: tracer.why_tracepoints().is_some(),
        };
        match self.mapping_bursts.step(facts) {
            Step::Begin => {
                self.views.remove(&View::Mmap);
                tracer.trace_regions(&[View::Mmap])
            }
            Step::End => tracer.end_regions(),
            Step::Wait => Ok(()),
        }
    }

    fn block_levels(&mut self, reading: &Reading, status: Status) -> Vec<(SiteKey, Level)> {
        self.method = status.method;
        if self.thinner.has_thinned {
            self.method = self.method.max(Method::Sampled);
            self.estimator.get_or_insert_default();
        }
        if let Some(estimator) = &mut self.estimator {
            estimator.update(reading, status.coverage, self.hunter.classes());
            if self.method != Method::EveryCall {
                let mut levels = estimator.levels();
                if let Some([_, usage]) = self.usage {
                    bounds::fit_into(&mut levels, usage);
                }
                (self.coverage, self.allocations) =
                    (estimator.recorded_share(), estimator.allocations());
                return levels;
            }
        }
        net::levels(&reading.site_counters, &reading.classes)
    }

    pub fn update_stacks(&mut self, tracer: &Tracer) -> Result<()> {
        Ok(self.stacks.update(&tracer.maps, tracer.placer())?)
    }
}
