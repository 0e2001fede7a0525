//! The verdict on a site over many snapshots.

use super::SnapshotLocation;
use super::accumulator::Accumulator;
use super::gains::Sites;
use super::lives::{Entry, Life, Service};
use crate::analysis::verdict::{ARENA, MIN_WINDOWS};
use crate::model::{Judgement, Pattern, Usage, Verdict};
use crate::units;

/// A single trace this long counts for as much as the least number of windows.
pub(super) const LONG_TRACE_SECONDS: f64 = 600.0;
/// Growth that should have added this much to the process, and has not, was freed between windows.
const VISIBLE_BYTES: f64 = (16 << 20) as f64;

/// Judges the sites of one view of one service.
pub(super) struct Judge<'a> {
    sites: &'a Sites,
    /// The snapshots of the newest process.
    entries: Vec<&'a Entry>,
    accumulator: Accumulator,
    /// The newest process was seen too little to be judged alone.
    pooled: bool,
    /// The last process before it that was seen enough.
    earlier: Option<Accumulator>,
}

impl<'a> Judge<'a> {
    /// `service` has at least one life.
    pub fn new(service: &'a Service, sites: &'a Sites) -> Self {
        let is_enough = |life: &Life| {
            let entries = sites.entries(life);
            entries.len() >= MIN_WINDOWS
                || entries.last().is_some_and(|last| last.window.seconds >= LONG_TRACE_SECONDS)
        };
        let (lives, last) = (&service.lives, service.lives.len() - 1);
        let earlier = lives[..last].iter().rposition(is_enough);
        let first = if is_enough(&lives[last]) { last } else { earlier.unwrap_or(0) };
        Self {
            sites,
            entries: sites.entries(&lives[last]),
            accumulator: Accumulator::of(&lives[first..], sites),
            pooled: first < last,
            earlier: earlier.map(|at| Accumulator::of(&lives[at..=at], sites)),
        }
    }

    /// The newest snapshot that lists a site, if the site has gained anything.
    pub fn location_of_gain(&self, site: usize) -> Option<SnapshotLocation> {
        let gains = &self.accumulator.site_gains[site];
        gains.location.filter(|_| gains.all.bytes > 0.0)
    }

    /// `own` is what the newest snapshot says of the site.
    pub fn judge(&self, site: usize, own: Option<&Judgement>) -> Judgement {
        let mut judgement = self.accumulator.judge(site);
        if let Some(own) = own.filter(|own| self.prefers(own, &judgement)) {
            judgement = Judgement { series: Vec::new(), ..own.clone() };
        }
        judgement.ignored = own.is_some_and(|own| own.ignored);
        if judgement.verdict == Verdict::Growing
            && let Some((pattern, evidence)) = self.objection(site, &judgement, own)
        {
            judgement.set_pattern(pattern, evidence);
        }
        judgement
    }

    /// A continuous trace saw every tick, where its snapshots show only their own moments. So if
    /// one makes up most of the life, its verdict stands unless the snapshots know better.
    fn prefers(&self, own: &Judgement, sum: &Judgement) -> bool {
        let Some(last) = self.entries.last().filter(|_| !self.pooled) else { return false };
        let snapshots = self.entries.iter().filter(|entry| last.continues(entry)).count();
        let is_most = last.window.seconds * 2.0 >= self.accumulator.seconds()
            && (snapshots >= MIN_WINDOWS || last.window.seconds >= LONG_TRACE_SECONDS);
        let sum_knows_better = match sum.verdict {
            Verdict::Growing => own.verdict == Verdict::Undecided,
            Verdict::Undecided => false,
            Verdict::Stable | Verdict::Turnover => {
                self.sites.is_cut(last) || own.verdict == Verdict::Undecided
            }
        };
        is_most && own.pattern.is_some() && !sum_knows_better
    }

    /// Why a site that climbs within its windows is not growing after all.
    fn objection(
        &self,
        site: usize,
        judgement: &Judgement,
        own: Option<&Judgement>,
    ) -> Option<(Pattern, String)> {
        if own.is_some_and(|own| own.pattern == Some(Pattern::Arena)) {
            return Some((Pattern::Arena, ARENA.into()));
        }
        let gained = self.accumulator.site_gains[site].all.bytes;
        if let Some(earlier) = &self.earlier
            && (self.pooled || earlier.site_gains[site].all.bytes >= gained)
            && matches!(earlier.judge(site).verdict, Verdict::Stable | Verdict::Turnover)
        {
            let level = units::bytes(earlier.site_gains[site].all.bytes);
            let evidence =
                format!("filling again; before the restart it levelled off after {level}");
            return Some((Pattern::Refilling, evidence));
        }
        if self.pooled {
            let before = self.accumulator.windows.saturating_sub(self.entries.len());
            let stopped = self.accumulator.site_gains[site].last_rise <= before;
            let evidence =
                "grew before the restart, but not yet since; more windows would decide it";
            return stopped.then(|| (Pattern::Paused, evidence.into()));
        }
        let (first, last) = (self.entries.first()?, self.entries.last()?);
        let (start, end) = (first.memory?.start, last.memory?.end);
        let elapsed = last.window.end().duration_since(first.window.start).as_secs_f64();
        let untraced = elapsed - self.accumulator.seconds();
        let expected =
            gained.min(judgement.net_bytes? as f64) * elapsed / self.accumulator.seconds();
        let held = |usage: Usage| usage.resident_bytes() as f64 + usage.swap_bytes as f64;
        let grown =
            (held(end) - held(start)).max(end.virtual_bytes as f64 - start.virtual_bytes as f64);
        let has_gaps = untraced > elapsed / 4.0 && !last.continues(first);
        (has_gaps && expected > VISIBLE_BYTES && grown < expected / 10.0).then(|| {
            let evidence = format!(
                "gains in its windows, but the process has not grown by the {} that this implies; \
                 record --every would see what is freed between them",
                units::bytes(expected)
            );
            (Pattern::Drifting, evidence)
        })
    }
}
