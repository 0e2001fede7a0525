//! Many snapshots as one: what has kept growing, window after window.

mod accumulator;
mod chart;
mod counts;
mod deaths;
mod digest;
mod footprint;
mod gains;
mod judge;
mod lives;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;

pub use digest::Digest;
use gains::Sites;
use jiff::Timestamp;
use judge::Judge;
use lives::{Service, ServiceIndex};

use super::matching::{self, Identity};
use super::{rank, sizes};
use crate::model::{
    Comparison, ComparisonDiagnostic as Note, Death, FrameRemapper, Kind, Memory, Site, Snapshot,
    Verdict, View, ViewKind, Window,
};

/// Sites that the newest snapshot lacks are looked up in at most this many others.
const LOOKUPS: usize = 32;

/// Where a snapshot is, so that it can be read again in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotLocation {
    pub source: usize,
    pub offset: usize,
}

pub struct ServiceDeaths {
    pub host: String,
    pub name: String,
    /// Of the service's newest snapshot.
    pub run_id: String,
    pub deaths: Vec<Death>,
}

/// Takes snapshots in any order.
#[derive(Default)]
pub struct Trend {
    since: Option<Timestamp>,
    service_index: ServiceIndex,
}

impl Trend {
    /// Snapshots that ended before `since` are left out.
    pub fn since(since: Option<Timestamp>) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn add(&mut self, location: SnapshotLocation, digest: Digest) {
        if self.since.is_none_or(|since| digest.window.end() >= since) {
            self.service_index.add(location, digest);
        }
    }

    /// One report for each service. `load` reads a snapshot in full, or says why it cannot.
    pub fn reports(
        mut self,
        mut load: impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> Vec<Snapshot> {
        let services = self.service_index.services();
        let report = |service: Service| {
            let deaths = self.deaths_of(&service, &mut load);
            let report = self.report(service, &mut load)?;
            Some(Snapshot { deaths, earlier_oom_kills: Vec::new(), ..report })
        };
        services.into_iter().filter_map(report).collect()
    }

    /// The deaths in each service, the newest first.
    pub fn deaths(
        mut self,
        mut load: impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> Vec<ServiceDeaths> {
        let services = self.service_index.services();
        let deaths = |service: Service| {
            let newest = load(service.entries().next_back()?.location)?;
            let (host, name, run_id) = (newest.host, newest.target.name, newest.run_id);
            Some(ServiceDeaths { host, name, run_id, deaths: self.deaths_of(&service, &mut load) })
        };
        services.into_iter().filter_map(deaths).collect()
    }

    fn report(
        &self,
        mut service: Service,
        load: &mut impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> Option<Snapshot> {
        // The report is the newest snapshot, judged anew. One that turns out damaged is dropped.
        let mut report = loop {
            let entries = &mut service.lives.last_mut()?.entries;
            match entries.last().map(|last| load(last.location)) {
                Some(Some(snapshot)) => break snapshot,
                Some(None) => drop(entries.pop()),
                None => drop(service.lives.pop()),
            }
        };
        super::footprint::reconstruct(&mut report);
        let start = service.entries().next()?.window.start;
        let seconds = report.window.end().duration_since(start).as_millis() as f64 / 1e3;
        report.window = Window { start, seconds };
        let comparison = comparison(&service);
        let own_notes = std::mem::take(&mut report.notes);
        report.add_notes(describe(&comparison, report.window));

        for kind in ViewKind::ALL {
            if let Some(view) = report.view_mut(kind).take() {
                *report.view_mut(kind) = Some(self.view(&service, kind, view, &mut report, load));
            }
        }
        if let Some(census) = &mut report.census {
            self.service_index.keys.judge(&service, census);
        }
        report.add_notes(own_notes.into_iter().map(Note::OfNewest));
        let first = service.lives.last()?.entries.first()?.memory;
        report.memory = report.memory.map(|memory| Memory {
            start: first.map_or(memory.start, |first| first.start),
            end: memory.end,
            limit: memory.limit,
            huge_page_bytes: memory.huge_page_bytes,
            footprint: Some(footprint::judge(&service, self.since, memory.footprint)),
            runtime: memory.runtime,
            ..Memory::default()
        });
        Some(Snapshot {
            kind: Kind::Trend,
            comparison: Some(comparison),
            assessment: None,
            ..report
        })
    }

    fn view(
        &self,
        service: &Service,
        kind: ViewKind,
        mut view: View,
        report: &mut Snapshot,
        load: &mut impl FnMut(SnapshotLocation) -> Option<Snapshot>,
    ) -> View {
        let sites = Sites::of(service, kind, &self.service_index.identities, self.since);
        let judge = Judge::new(service, &sites);
        let number =
            |site: &Site| sites.numbers.get(&sites.matcher.of(Identity::of(site))).copied();
        let mut listed = vec![false; sites.len()];
        view.sites = matching::merge(std::mem::take(&mut view.sites), &sites.matcher);
        for site in &mut view.sites {
            let Some(number) = number(site) else { continue };
            listed[number] = true;
            site.judgement = judge.judge(number, Some(&site.judgement));
            site.delta_bytes = None;
        }

        // A leak need not have fired in the newest window. Its stack is in an older snapshot.
        let mut absent: BTreeMap<(bool, SnapshotLocation), BTreeMap<usize, _>> = BTreeMap::new();
        for number in (0..sites.len()).filter(|&number| !listed[number]) {
            view.sites_omitted = view.sites_omitted.saturating_add(1);
            let Some(location) = judge.location_of_gain(number) else { continue };
            let judgement = judge.judge(number, None);
            absent
                .entry((judgement.verdict == Verdict::Growing, location))
                .or_default()
                .insert(number, judgement);
        }
        for ((_, location), mut wanted) in absent.into_iter().rev().take(LOOKUPS) {
            let Some(older) = load(location) else { continue };
            let mut remapper = FrameRemapper::from(&older);
            for site in older.view(kind).iter().flat_map(|view| &view.sites) {
                if let Some(judgement) = number(site).and_then(|number| wanted.remove(&number)) {
                    let empty = remapper.empty_site(site, &mut report.frames, &mut report.modules);
                    view.sites.push(Site { judgement, sizes: site.sizes.clone(), ..empty });
                    view.sites_omitted -= 1;
                }
            }
        }

        rank::rank(&mut view);
        let leaders = view.sites.iter_mut().take(rank::SERIES);
        let (wanted, leaders): (Vec<_>, Vec<_>) =
            leaders.filter_map(|site| Some((number(site)?, site))).unzip();
        let (timeline, series) = chart::chart(service, &sites, kind, report.window.start, &wanted);
        for (site, series) in leaders.into_iter().zip(series) {
            site.judgement.series = series;
        }
        view.timeline = Some(timeline);
        view.sizes = sizes::over_trend(&view, &view.sites);
        report.add_notes(sites.matcher.notes(&view.sites, &report.frames));
        view
    }
}

fn comparison(service: &Service) -> Comparison {
    let entries: Vec<_> = service.entries().collect();
    let runs = entries.chunk_by(|a, b| b.continues(a));
    let traced: f64 = runs.filter_map(|run| run.last()).map(|last| last.window.seconds).sum();
    Comparison {
        snapshots: entries.len() as u64,
        traced_seconds: (traced * 1e3).round() / 1e3,
        restarts: service.restarts(),
        old_scale: None,
    }
}

fn describe(comparison: &Comparison, window: Window) -> impl Iterator<Item = Note> + use<> {
    let &Comparison { snapshots, traced_seconds, ref restarts, .. } = comparison;
    let restarts = restarts.last().map(|&last| Note::Restarts { count: restarts.len(), last });
    [Note::Inputs { snapshots, window, traced_seconds }].into_iter().chain(restarts)
}
