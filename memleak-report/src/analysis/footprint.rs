//! Judges the target's footprint over time, by the rules for a site.

use memleak_common::stack::StackId;

use super::shape::Threshold;
use super::{History, Level, SiteKey};
use crate::model::{Footprint, Judgement, Memory, Pattern, Snapshot, Usage, Verdict};
use crate::units;

/// A healthy process at work touches new pages now and then. Less than this is never growth.
pub const MIN_GAIN: f64 = (256 << 10) as f64;
pub const THRESHOLD: Threshold = Threshold { bytes: MIN_GAIN, wanders: 0.0, steady_bytes: 0.0 };
const KEY: SiteKey = SiteKey { stack: StackId(0), backing: None };

pub struct FootprintHistory(History);

impl FootprintHistory {
    pub fn of_ticks() -> Self {
        Self(History::default())
    }

    pub fn of_windows() -> Self {
        Self(History::of_windows())
    }

    /// `gained` counts from the time 0.
    pub fn push(&mut self, seconds: f64, gained: f64) {
        self.0.push(seconds, &[(KEY, Level::of(gained))], None);
    }

    /// The same from the usage at the time 0, and at `seconds`.
    pub fn push_usage(&mut self, seconds: f64, [start, end]: [Usage; 2]) {
        self.push(seconds, end.footprint_bytes() as f64 - start.footprint_bytes() as f64);
    }

    pub fn judge(&self) -> Footprint {
        let mut judgement =
            Judgement { series: self.0.series(KEY), ..self.0.judge_above(KEY, THRESHOLD) };
        if judgement.verdict == Verdict::Undecided {
            judgement.evidence = Some(self.doubt(judgement.net_bytes.unwrap_or(0)));
        }
        Footprint { seconds: self.0.timeline().seconds, judgement }
    }

    /// Continues "Memory ...".
    fn doubt(&self, gained: i64) -> String {
        let (lasted, size) = (units::seconds(self.0.seconds()), units::bytes(gained.abs() as f64));
        match self.0.shortfall() {
            Some(shortfall) => format!("was {shortfall}"),
            None if gained > 0 => format!(
                "rose by {size} in {lasted}, too little or too unevenly to tell; another {lasted} may"
            ),
            None => format!(
                "fell by {size} in {lasted}, and is rising again; another {lasted} may tell"
            ),
        }
    }
}

/// Gives a snapshot that was stored without a footprint one, from its timeline of resident memory.
pub fn reconstruct(snapshot: &mut Snapshot) {
    let Some(memory) = snapshot.memory.as_ref().filter(|memory| memory.footprint.is_none()) else {
        return;
    };
    let Some(timeline) = snapshot.views().find_map(|(_, view)| view.timeline.as_ref()) else {
        return;
    };
    let points = std::iter::zip(&timeline.seconds, &timeline.resident_bytes);
    let points: Vec<_> = points.filter_map(|(&at, &bytes)| Some((at, bytes? as f64))).collect();
    let Some(&(_, first)) = points.first() else { return };
    let mut history = FootprintHistory::of_ticks();
    for (seconds, resident) in points {
        history.push(seconds, (resident - first) * own_share(memory));
    }
    snapshot.memory.as_mut().into_iter().for_each(|it| it.footprint = Some(history.judge()));
}

/// A footprint that was level within `new` is not settled if it has risen since `old`.
pub fn allow_for(old: &Snapshot, new: &mut Snapshot) {
    let Some((old, new)) = old.memory.as_ref().zip(new.memory.as_mut()) else { return };
    let gained = new.end.footprint_bytes() as f64 - old.end.footprint_bytes() as f64;
    if let Some(Footprint { judgement, .. }) = &mut new.footprint
        && judgement.verdict == Verdict::Stable
        && gained >= MIN_GAIN
    {
        let size = units::bytes(gained);
        let evidence = format!("is {size} higher than in OLD; `memleak trend` on more would tell");
        judgement.set_pattern(Pattern::Steps, evidence);
    }
}

/// How much of the growth of resident memory was not in the pages of files.
fn own_share(memory: &Memory) -> f64 {
    let files = memory.end.file_bytes.saturating_sub(memory.start.file_bytes) as f64;
    let own = memory.end.footprint_bytes().saturating_sub(memory.start.footprint_bytes()) as f64;
    if files > 0.0 { own / (own + files) } else { 1.0 }
}
