//! What is said about the processes that have ended.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::census::finding;
use super::verdict::limit_owner;
use super::{Fact, Tone, counted, rate, size};
use crate::model::{Death, Exit, Snapshot};
use crate::render::Stacks;
use crate::units;

/// Continues "It ...".
pub fn fate(exit: Exit) -> String {
    match exit {
        Exit { out_of_memory: true, .. } => {
            "was killed by the kernel's out-of-memory killer".into()
        }
        Exit { signal: Some(signal), .. } => format!("was killed by signal {signal}"),
        Exit { code: Some(code), .. } => format!("exited with status {code}"),
        _ => "has exited".into(),
    }
}

/// The out-of-memory kills first. Deaths that lack their snapshot are only counted.
pub fn death_facts(snapshot: &Snapshot) -> Vec<Fact> {
    let (mut shown, others): (Vec<_>, Vec<_>) =
        snapshot.deaths.iter().partition(|death| death.snapshot.is_some());
    shown.sort_by_key(|death| !death.is_oom_kill());
    let mut facts: Vec<_> = shown.into_iter().flat_map(death).collect();
    if !others.is_empty() {
        let kills = others.iter().filter(|death| death.is_oom_kill()).count() as u64;
        let text = format!(
            "{}, with {}; JSON lists them",
            counted(others.len() as u64, "more time"),
            counted(kills, "out-of-memory kill")
        );
        facts.push(Fact::new("Ended", text));
    }
    facts
}

fn local(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

fn death(death: &Death) -> Vec<Fact> {
    let (process, at) = (&death.process, local(death.at));
    let who = match &process.name {
        Some(name) => format!("{name} (PID {})", process.pid),
        None => format!("PID {}", process.pid),
    };
    let age = units::seconds(death.at.duration_since(process.started).as_secs_f64().max(0.0));
    let text = match process.exit {
        Some(exit) => format!("{who} {} at {at}, {age} after its start", fate(exit)),
        None => format!("{who} ended while it was not recorded, by {at}; the cause is unknown"),
    };
    let has_failed = process.exit.is_some_and(|exit| exit.is_failure());
    let mut facts = vec![match has_failed {
        true if death.is_oom_kill() => Fact::new("Died", text).toned(Tone::Alarm),
        true => Fact::new("Died", text).toned(Tone::Caution),
        false => Fact::new("Ended", text),
    }];
    let Some(last) = &death.snapshot else { return facts };
    let mut lines = vec![format!("last snapshot (--at {:.3}): {}", death.last_seen, state(last))];
    // Only a kill for lack of memory casts suspicion on what was merely large.
    let findings = death.findings().iter();
    let stacks = Stacks::new(last);
    for culprit in findings.filter(|it| death.is_oom_kill() || it.bytes_per_second.is_some()) {
        let mut texts = finding(last, &stacks, culprit).into_iter().map(|fact| fact.text);
        let lead = if culprit.bytes_per_second.is_some() { "leak" } else { "suspect" };
        lines.extend(texts.next().map(|what| format!("{lead}: {what}")));
        lines.extend(texts.filter(|_| has_failed));
    }
    facts.extend(lines.into_iter().map(|line| Fact::new("", line)));
    facts
}

/// "250 MiB, with 2 MiB free of the cgroup's 256 MiB; growing at +14 KiB/s".
fn state(last: &Snapshot) -> String {
    let memory = last.memory.as_ref().map(|memory| {
        let limit = memory.limit.map(|limit| {
            let (free, whole) = (size(limit.free_bytes), size(limit.bytes));
            format!(", with {free} free of the {}'s {whole}", limit_owner(limit.of))
        });
        size(memory.end.footprint_bytes()) + &limit.unwrap_or_default()
    });
    let verdict = last.assessment.as_ref().map(|assessment| {
        let pace = assessment.bytes_per_second.map(|it| format!(" at {}", rate(it)));
        format!("{}{}", assessment.verdict.name(), pace.unwrap_or_default())
    });
    memory.into_iter().chain(verdict).collect::<Vec<_>>().join("; ")
}
