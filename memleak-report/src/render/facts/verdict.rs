//! The verdict on the target, and the tally of a view's verdicts.

use super::{Fact, Tone, counted, rate, verdict_word};
use crate::model::{LimitOwner, Snapshot, TargetVerdict, Verdict, View};
use crate::units;

/// What comes before the first "; " can stand alone, as a headline.
pub fn target_verdict(snapshot: &Snapshot) -> Option<Fact> {
    let assessment = snapshot.assessment.as_ref()?;
    let mut headline = assessment.verdict.name().to_owned();
    let mut clauses = Vec::new();
    if let Some(value) = assessment.bytes_per_second {
        headline += &format!(" at {} ({} a day)", rate(value), units::bytes(value * 86_400.0));
    }
    if assessment.ignored {
        headline += ", ignored as asked";
    }
    let kill = snapshot.last_oom_kill().filter(|_| !snapshot.target_exited());
    if kill.is_some() {
        headline += ", after an out-of-memory kill";
    }
    // The pace of a fresh process is no comfort if its forerunner got there sooner.
    let lasted = kill.map(|kill| kill.at.duration_since(kill.process.started).as_secs_f64());
    let is_credible = |seconds: &f64| lasted.is_none_or(|lasted| *seconds < 2.0 * lasted);
    if let Some(seconds) = assessment.seconds_to_limit.filter(is_credible) {
        let limit = snapshot.memory.as_ref().and_then(|memory| memory.limit);
        let owner = limit.map_or("machine", |limit| limit_owner(limit.of));
        clauses.push(format!("{} to the {owner}'s limit", time_left(seconds)));
    }
    clauses.push(assessment.evidence.clone());
    clauses.extend(assessment.smallest_leak_per_second.map(|smallest| {
        let (second, day) = (units::bytes(smallest), units::bytes(smallest * 86_400.0));
        format!("a leak slower than {second}/s ({day} a day) could have been missed")
    }));
    let tone = match assessment.verdict {
        _ if kill.is_some() => Tone::Alarm,
        _ if assessment.ignored => Tone::Plain,
        TargetVerdict::Growing => Tone::Alarm,
        TargetVerdict::Undecided => Tone::Caution,
        TargetVerdict::Clear => Tone::Calm,
    };
    Some(Fact::new("Verdict", format!("{headline}; {}", clauses.join("; "))).toned(tone))
}

pub fn limit_owner(owner: LimitOwner) -> &'static str {
    match owner {
        LimitOwner::Cgroup => "cgroup",
        LimitOwner::Machine => "machine",
    }
}

pub fn time_left(seconds: f64) -> String {
    const YEAR: f64 = 365.0 * 86_400.0;
    if seconds >= YEAR { "over a year".into() } else { units::seconds(seconds) }
}

/// "1 site growing at +1.7 KiB/s; 2 undecided". It never gives an all-clear: only the target's
/// verdict can.
pub fn site_verdicts(view: &View) -> Option<Fact> {
    let (ignored, sites): (Vec<_>, Vec<_>) =
        view.sites.iter().partition(|site| site.judgement.ignored);
    let with = |verdict| sites.iter().filter(move |site| site.judgement.verdict == verdict);
    let mut parts = Vec::new();
    let rates = with(Verdict::Growing).filter_map(|site| site.judgement.bytes_per_second);
    parts.extend(rates.reduce(|a, b| a + b).map(|sum| {
        let growing = counted(with(Verdict::Growing).count() as u64, "site");
        format!("{growing} growing at {}", rate(sum))
    }));
    for verdict in [Verdict::Undecided, Verdict::Turnover, Verdict::Stable] {
        let count = with(verdict).filter(|site| site.count > 0 || site.is_suspect()).count() as u64;
        parts.extend(
            (count > 0).then(|| format!("{} {}", units::count(count), verdict_word(verdict))),
        );
    }
    parts.extend((!ignored.is_empty()).then(|| format!("{} ignored", ignored.len())));
    (!parts.is_empty()).then(|| Fact::new("Sites", parts.join(", ")))
}
