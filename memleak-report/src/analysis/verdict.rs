//! From one site's history to its verdict, its rate and the evidence.

use super::shape::{
    self, RATE_POINTS, Rules, Shape, Threshold, deepest_fall, gain, shape, since, summit, troughs,
};
use super::stats::{self, Point};
use super::{Estimate, Level};
use crate::model::{Judgement, Pattern};
use crate::units;

/// A trace shorter than this decides nothing. The first report, at 5 s by default, just does.
pub const MIN_SECONDS: f64 = 4.75;
/// Nor do fewer windows than this.
pub const MIN_WINDOWS: usize = 3;

pub const CONTESTED: &str = "shares a size class with another site, and either could be growing; \
    one trace that lasts until the older blocks have all been replaced would decide it";
pub const UNPROVEN: &str =
    "too few of its calls were seen; raise --max-overhead or trace for longer";
pub const ARENA: &str = "this call only made the allocator take fresh memory, which any site's \
    blocks may fill; look for sites of its size in the heap view";

/// What one point of a history is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    #[default]
    Ticks,
    Windows,
}

/// One site's history. A series that is `None` equals `net`.
pub struct Record {
    pub level: Level,
    /// When it last allocated.
    pub active: f64,
    pub net: Vec<Point>,
    pub bytes: Option<Vec<Point>>,
    pub low: Option<Vec<Point>>,
    pub high: Option<Vec<Point>>,
    pub floor: Option<Vec<Point>>,
}

/// A shape, and the series that shows it.
struct Finding<'a> {
    shape: Shape,
    series: &'a [Point],
}

impl Record {
    fn or_net<'a>(&'a self, series: &'a Option<Vec<Point>>) -> &'a [Point] {
        series.as_ref().unwrap_or(&self.net)
    }

    fn seconds(&self) -> f64 {
        self.net.last().map_or(0.0, |last| last.seconds)
    }

    /// Whether most of what it holds took the place of older memory.
    fn replaced_most(&self) -> bool {
        self.level.net_bytes.value < self.level.bytes.value / 2.0 && self.level.bytes.value > 0.0
    }

    /// Whether `series` is no more than chance makes of swapping blocks for others of other sizes.
    fn is_swapping_noise(&self, series: &[Point]) -> bool {
        let noise = 3.0 * self.level.bytes.value / self.level.count.max(1.0).sqrt();
        let swaps = self.replaced_most() || self.level.allocated_count > 1.5 * self.level.count;
        swaps && gain(series) < noise && deepest_fall(series) > gain(series) / 20.0
    }

    fn find(&self, rules: Rules) -> Finding<'_> {
        let mut finding = Finding { shape: shape(&self.net, rules), series: &self.net };
        let pattern = if self.low.is_none() && self.high.is_none() {
            finding.shape.pattern
        } else if self.level.netting.is_some() {
            match self.proof(rules) {
                Some(proof) => {
                    finding = proof;
                    Pattern::Climbing
                }
                None => self.shared_pattern(finding.shape.pattern, rules),
            }
        } else {
            self.estimated_pattern(finding.shape.pattern, rules)
        };
        finding.shape.pattern = match pattern {
            Pattern::Climbing if self.level.net_bytes.high < 0.0 => Pattern::Refilling,
            Pattern::Contested | Pattern::Unproven | Pattern::Released => pattern,
            _ if self.is_swapping_noise(since(finding.series, finding.shape.since)) => {
                Pattern::Level
            }
            _ => pattern,
        };
        finding
    }

    /// A climb that holds whoever replaced the older blocks.
    fn proof(&self, rules: Rules) -> Option<Finding<'_>> {
        let climb = |series| {
            Some(Finding { shape: shape(series, rules), series })
                .filter(|finding| finding.shape.pattern == Pattern::Climbing)
        };
        let floor = self.or_net(&self.floor);
        climb(self.or_net(&self.low)).or_else(|| climb(floor)).or_else(|| {
            // The floor sinks while older blocks are freed, and only then shows the site's growth.
            let lowest = floor.iter().min_by(|a, b| a.bytes.total_cmp(&b.bytes))?.seconds;
            (lowest > 0.0 && lowest < self.seconds() * 0.7 && self.level.net_bytes.high > 0.0)
                .then(|| climb(self.or_net(&self.bytes)).and(climb(since(floor, lowest))))?
        })
    }

    /// The pattern of a site that shares size classes, given that its growth is not proven.
    fn shared_pattern(&self, of_net: Pattern, rules: Rules) -> Pattern {
        let (bytes, low, high) =
            (self.or_net(&self.bytes), self.or_net(&self.low), self.or_net(&self.high));
        let own = shape(bytes, rules).pattern;
        if matches!(own, Pattern::Level | Pattern::Released) {
            return own;
        }
        let swing = deepest_fall(low).max(high[summit(high)].bytes);
        let class_climbs = shape(high, rules).pattern == Pattern::Climbing;
        let in_doubt = self.level.net_bytes.low < gain(bytes) / 2.0;
        if in_doubt
            && ((class_climbs && !self.is_swapping_noise(high)) || swing > gain(bytes) / 2.0)
        {
            if own == Pattern::Climbing { Pattern::Contested } else { own }
        } else if of_net == Pattern::Climbing {
            Pattern::Drifting
        } else {
            of_net
        }
    }

    /// The pattern of a site whose calls were sampled. Its low bound lags, and only has to rise.
    fn estimated_pattern(&self, of_net: Pattern, rules: Rules) -> Pattern {
        let low = self.or_net(&self.low);
        let proven = self.level.net_bytes.low > 0.0 && gain(since(low, self.seconds() / 2.0)) > 0.0;
        match of_net {
            Pattern::Climbing if !proven => Pattern::Unproven,
            Pattern::Level
                if shape(self.or_net(&self.high), rules).pattern == Pattern::Climbing =>
            {
                Pattern::Unproven
            }
            _ => of_net,
        }
    }

    /// Whether it holds memory throughout and keeps allocating.
    fn turns_over(&self, level_since: f64) -> bool {
        let recent = since(self.or_net(&self.bytes), level_since.max(self.seconds() * 0.75));
        let kept = recent.iter().map(|point| point.bytes).fold(f64::MAX, f64::min);
        let blocks_kept = self.level.count * kept / self.level.bytes.value;
        blocks_kept >= 2.0 && self.active > level_since.max(self.seconds() / 2.0)
    }

    fn rate(&self, finding: &Finding) -> Option<Estimate> {
        let series = match finding.shape.pattern {
            Pattern::Released => &finding.series[..=summit(finding.series)],
            _ => finding.series,
        };
        let fit = |series: &[Point]| {
            let points = since(series, finding.shape.since);
            if points.len() > 1 && points.iter().all(|point| point.bytes == points[0].bytes) {
                return Some(Estimate::exact(0.0));
            }
            stats::rate(&troughs(points, RATE_POINTS))
        };
        let mut rate = finding.shape.rate.or_else(|| fit(series))?;
        let net = self.level.net_bytes;
        if self.level.netting.is_some() {
            let mut bounds = [&self.low, &self.high].into_iter().flatten().filter_map(|s| fit(s));
            if finding.shape.pattern != Pattern::Climbing {
                rate.low = bounds.clone().fold(rate.low, |low, bound| low.min(bound.low));
            }
            rate.high = bounds.by_ref().fold(rate.high, |high, bound| high.max(bound.high));
        } else if net.value > 0.0 && rate.value > 0.0 {
            rate.low = rate.low.min(rate.value * net.low / net.value);
            rate.high = rate.high.max(rate.value * net.high / net.value);
        } else {
            rate.high = rate.high.max((net.high - net.value) / self.seconds());
        }
        Some(rate)
    }
}

impl Scale {
    fn rules(self, seconds: f64, threshold: Threshold) -> Rules {
        match self {
            Self::Ticks => Rules {
                rises: shape::RISES,
                climb_seconds: (seconds / 2.0).min(3.0),
                stall_seconds: (seconds / 4.0).min(1.0),
                threshold,
            },
            Self::Windows => {
                Rules { rises: MIN_WINDOWS, climb_seconds: 0.0, stall_seconds: 0.0, threshold }
            }
        }
    }

    /// What is missing for any verdict at all.
    pub fn shortfall(self, seconds: f64, points: usize) -> Option<String> {
        let windows = points.saturating_sub(1);
        match self {
            Self::Ticks => (seconds < MIN_SECONDS).then(|| {
                let seen = units::seconds(seconds);
                format!("seen for only {seen}; tracing for 5 s or more would decide it")
            }),
            Self::Windows => (windows < MIN_WINDOWS).then(|| {
                let missing = MIN_WINDOWS - windows;
                format!("seen in only {windows} of the {MIN_WINDOWS} windows needed; recording {missing} more would decide it")
            }),
        }
    }
}

/// `rival` gives the history of the site that [`Netting::rival`](super::level::Netting) names.
pub fn judge(
    record: &Record,
    rival: impl FnOnce() -> Option<Record>,
    scale: Scale,
    threshold: Threshold,
) -> Judgement {
    let net = record.level.net_bytes;
    let bound = |bytes: f64| (net.high - net.low >= 1.0).then_some(bytes.round() as i64);
    let mut judgement = Judgement {
        net_bytes: Some(net.value.round() as i64),
        net_bytes_low: bound(net.low),
        net_bytes_high: bound(net.high),
        evidence: scale.shortfall(record.seconds(), record.net.len()),
        ..Judgement::default()
    };
    if record.net.len() < 2 {
        return judgement;
    }

    let rules = scale.rules(record.seconds(), threshold);
    let mut finding = record.find(rules);
    if finding.shape.pattern == Pattern::Level && record.turns_over(finding.shape.since) {
        // If a neighbour's growth is lost in this site's swings, then so is as much of its own.
        let hides_rival = record.replaced_most()
            && rival().is_some_and(|rival| rival.find(rules).shape.pattern == Pattern::Contested);
        finding.shape.pattern = if hides_rival { Pattern::Contested } else { Pattern::Replacing };
    }
    let rate = record.rate(&finding);
    judgement.pattern = Some(finding.shape.pattern);
    judgement.set_rate(rate.map(|rate| [rate.low, rate.value, rate.high]));
    if judgement.evidence.is_none() {
        let evidence = evidence(record, &finding, rate.unwrap_or_default());
        judgement.set_pattern(finding.shape.pattern, evidence);
    }
    judgement
}

fn evidence(record: &Record, finding: &Finding, rate: Estimate) -> String {
    let points = since(finding.series, finding.shape.since);
    let lasted = units::seconds(record.seconds() - finding.shape.since);
    let longer = units::seconds(record.seconds());
    let (gained, held) = (units::bytes(gain(points)), units::bytes(record.level.bytes.value));
    let peak = finding.series[summit(finding.series)].bytes;
    match finding.shape.pattern {
        Pattern::Climbing => format!("gained {gained} in {lasted}{}", survival(&record.level)),
        Pattern::Replacing if record.replaced_most() => format!(
            "its {held} took the place of older blocks: net {}",
            units::bytes(record.level.net_bytes.value)
        ),
        Pattern::Replacing => format!("frees as much as it allocates; level for {lasted}"),
        Pattern::Level if peak <= 0.0 => "keeps nothing more than it did at the start".into(),
        Pattern::Level if deepest_fall(points) > peak / 2.0 => {
            format!("swings up to {} and comes back down", units::bytes(peak))
        }
        Pattern::Level => format!("no growth for {lasted}"),
        Pattern::Slowing => {
            format!("rising ever more slowly, like a cache that fills; another {longer} would tell")
        }
        Pattern::Paused => format!("gained {gained}, then paused; another {longer} would tell"),
        Pattern::Steps => {
            format!("gained {gained} in too few steps to tell; another {longer} may show more")
        }
        Pattern::Drifting => {
            format!("a little higher, within its own swings; another {longer} would tell")
        }
        Pattern::Released => format!(
            "grew by {}/s to a peak of {}, then freed it; it is a leak if only exiting frees it",
            units::bytes(rate.value),
            units::bytes(peak)
        ),
        Pattern::Refilling => {
            "taking back memory that was freed after the attach; wait until it passes that".into()
        }
        Pattern::Contested => CONTESTED.into(),
        Pattern::Unproven => UNPROVEN.into(),
        Pattern::Arena => ARENA.into(),
    }
}

/// How many of a growing site's blocks survive, which tells a missing `free` from a rare path.
fn survival(level: &Level) -> String {
    let [kept, all] = [level.count, level.allocated_count].map(|count| count.round() as u64);
    match kept {
        // One block that grows is a buffer.
        ..=1 => String::new(),
        _ if kept >= all => "; nothing that it allocated was freed".into(),
        _ => format!("; it keeps {} of the {} it allocated", units::count(kept), units::count(all)),
    }
}
