//! What is said before the first site.

use std::cmp::Reverse;

use super::census::{census_fact, finding_facts, group_summary};
use super::deaths::{death_facts, fate};
use super::processes::{container_facts, process_facts};
use super::verdict::{limit_owner, site_verdicts, target_verdict};
use super::{Fact, Tone, change, counted, interval, percent, size};
use crate::analysis::groups::size_among;
use crate::model::{Kind, Memory, Method, Snapshot, Usage, View, ViewKind};
use crate::units;

type UsagePart = (&'static str, fn(&Usage) -> u64);

pub const USAGE_PARTS: [UsagePart; 6] = [
    ("anonymous", |usage| usage.anonymous_bytes),
    ("file", |usage| usage.file_bytes),
    ("shared", |usage| usage.shared_bytes),
    ("memfd", |usage| usage.memfd_bytes),
    ("swapped", |usage| usage.swap_bytes),
    ("virtual", |usage| usage.virtual_bytes),
];

/// All that there is to say before a view's sites.
pub fn summary(snapshot: &Snapshot, kind: ViewKind, view: &View) -> Vec<Fact> {
    [answer(snapshot), view_facts(snapshot, kind, view), background(snapshot)].concat()
}

/// "api (PID 4242)".
pub fn target_name(snapshot: &Snapshot) -> String {
    snapshot.target.describe(["PID", "PIDs"])
}

/// One view's verdict, totals and trustworthiness.
pub fn view_facts(snapshot: &Snapshot, kind: ViewKind, view: &View) -> Vec<Fact> {
    let mut facts = Vec::from_iter(site_verdicts(view));
    let noun = match kind {
        ViewKind::Heap | ViewKind::Kernel => "allocation",
        ViewKind::Mmap => "mapping",
        ViewKind::Brk => "expansion",
        ViewKind::Faults => "page",
    };
    let about = if view.exact { "" } else { "about " };
    let holding = view.sites.iter().filter(|site| site.count > 0).count() as u64;
    let mut total = format!("{about}{}", size(view.bytes));
    total += &interval(view.bytes_low, view.bytes_high);
    total += &format!(" outstanding in {}", counted(view.count, noun));
    if holding > 0 && view.sites_omitted == 0 {
        total += &format!(" from {}", counted(holding, "site"));
    }
    if let Some((bytes, count)) = view.allocated_bytes.zip(view.allocated_count) {
        total += &format!(", of {} allocated in {}", size(bytes), units::count(count));
    }
    facts.push(Fact::new(["Heap", "Mappings", "Break", "Faults", "Kernel"][kind as usize], total));
    if snapshot.kind == Kind::Diff {
        let deltas = || view.sites.iter().filter_map(|site| site.delta_bytes);
        let (up, down) = (deltas().filter(|&d| d > 0).count(), deltas().filter(|&d| d < 0).count());
        let sum = change(deltas().map(|delta| delta as f64).sum());
        let text = format!("{sum}: {} up, {down} down", counted(up as u64, "site"));
        facts.push(Fact::new("Change", text));
    }
    facts.push(method(view));
    facts.extend(losses(view));
    facts
}

/// What there is to say where no view was traced.
pub fn context_facts(snapshot: &Snapshot) -> Vec<Fact> {
    [answer(snapshot), background(snapshot)].concat()
}

/// The target first, then its deaths, its verdict and its findings.
fn answer(snapshot: &Snapshot) -> Vec<Fact> {
    let verdict = target_verdict(snapshot);
    let target = [target(snapshot)].into_iter().chain(container_facts(snapshot));
    target.chain(death_facts(snapshot)).chain(verdict).chain(finding_facts(snapshot)).collect()
}

/// The target's memory as the census and the kernel see it, and the notes.
fn background(snapshot: &Snapshot) -> Vec<Fact> {
    let mut facts = Vec::from_iter(snapshot.census.as_ref().map(census_fact));
    let leading = snapshot.groups().iter().filter(|_| !snapshot.is_census());
    let mut largest: Vec<_> = leading.filter(|group| group.part_of.is_none()).collect();
    let size_of = size_among(snapshot.groups());
    largest.sort_by_key(|group| Reverse(size_of(group)));
    facts.extend(std::iter::zip(["Largest", "", ""], largest).map(|(label, group)| {
        let change = group.delta_bytes.filter(|_| snapshot.kind == Kind::Diff);
        let change = change.map(|delta| format!(" ({})", super::change(delta as f64)));
        Fact::new(label, group_summary(group) + &change.unwrap_or_default())
    }));
    if let Some(memory) = &snapshot.memory {
        facts.extend(memory_facts(memory));
    }
    facts.extend(process_facts(snapshot));
    if let Some(scan) = &snapshot.scan {
        let how = if scan.paused { "paused" } else { "running" };
        let (read, time) = (size(scan.bytes_read), units::seconds(scan.seconds));
        facts.push(Fact::new("Scan", format!("read {read} in {time}, with the target {how}")));
    }
    facts.extend(snapshot.notes.iter().map(|note| Fact::new("Note", note).toned(Tone::Caution)));
    facts
}

fn target(snapshot: &Snapshot) -> Fact {
    let mut text = target_name(snapshot);
    if !snapshot.host.is_empty() {
        text += &format!(" on {}", snapshot.host);
    }
    let length = units::seconds(snapshot.window.seconds);
    let inputs = snapshot.comparison.as_ref().map_or(0, |comparison| comparison.snapshots);
    text += &match snapshot.kind {
        Kind::Snapshot if snapshot.window.seconds == 0.0 => String::new(),
        Kind::Snapshot => format!(", traced for {length}"),
        Kind::Diff => ", the new snapshot against the old".into(),
        Kind::Trend => format!(", {} over {length}", counted(inputs, "snapshot")),
    };
    let processes = &snapshot.target.processes;
    let killed =
        processes.iter().find_map(|it| Some((it.pid, it.exit.filter(|it| it.out_of_memory)?)));
    match killed {
        Some((pid, exit)) if processes.len() > 1 => text += &format!("; PID {pid} {}", fate(exit)),
        _ if snapshot.target_exited() => {
            text += &format!("; it {}", fate(processes[0].exit.unwrap_or_default()));
        }
        _ => {}
    }
    Fact::new("Target", text)
}

fn method(view: &View) -> Fact {
    let seen = percent(view.coverage);
    let mut text = match view.method {
        Method::EveryCall if view.exact => "every call, exact".into(),
        Method::EveryCall => "every call, but the figures are not exact".into(),
        Method::Sampled => format!("sampled, {seen} of calls seen; figures are estimates"),
        Method::Bursts => format!("short bursts, {seen} of calls seen; figures are estimates"),
        Method::FaultsOnly => {
            format!("page faults only, as probes cost too much; {seen} of calls seen")
        }
    };
    if let Some(cost) = &view.cost {
        text += &format!("; cost {} CPU", percent(cost.overhead));
        if let Some(budget) = cost.budget {
            text += &format!(" (budget {})", percent(budget));
        }
    }
    Fact::new("Method", text)
}

fn losses(view: &View) -> impl Iterator<Item = Fact> {
    let dropped = view.dropped;
    [
        (dropped.blocks, "allocation", "not tracked, for lack of room"),
        (dropped.stacks, "allocation", "counted without a stack"),
        (dropped.frees, "free", "missed, and noticed when the address was used again"),
    ]
    .into_iter()
    .filter(|&(count, ..)| count > 0)
    .map(|(count, noun, fate)| {
        Fact::new("Dropped", format!("{} {fate}", counted(count, noun))).toned(Tone::Caution)
    })
}

fn memory_facts(memory: &Memory) -> Vec<Fact> {
    let describe = |(name, of): UsagePart| {
        let (start, end) = (of(&memory.start), of(&memory.end));
        let moved = (start != end).then(|| format!(" ({})", change(end as f64 - start as f64)));
        (start > 0 || end > 0).then(|| format!("{} {name}{}", size(end), moved.unwrap_or_default()))
    };
    let usage = USAGE_PARTS.into_iter().filter_map(describe).collect::<Vec<_>>().join(", ");
    let mut facts = Vec::from_iter((!usage.is_empty()).then(|| Fact::new("Memory", usage)));
    facts.extend(memory.limit.map(|limit| {
        let owner = limit_owner(limit.of);
        let (free, whole) = (size(limit.free_bytes), size(limit.bytes));
        Fact::new("Limit", format!("{free} free of the {owner}'s {whole}"))
    }));
    facts.extend(memory.growth.and_then(|growth| {
        let checks = [
            ("faults", growth.touched_bytes, growth.anonymous_bytes, "anonymous"),
            ("mmap and brk", growth.mapped_bytes, growth.virtual_bytes, "virtual"),
        ];
        let checks = checks.into_iter().filter_map(|(views, traced, whole, what)| {
            Some(format!("{views} {} of {} {what}", change(traced? as f64), change(whole as f64)))
        });
        Some(Fact::new("Traced", checks.reduce(|first, second| format!("{first}; {second}"))?))
    }));
    facts.extend(memory.explanation.as_ref().map(|sentence| Fact::new("Growth", sentence)));
    facts
}
