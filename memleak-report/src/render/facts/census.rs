//! What is said about the findings, the census and its groups.

use super::site::{holder_facts, peek_facts, verdict_fact};
use super::{Fact, Tone, change, counted, rate, size};
use crate::analysis::handover::heap_name;
use crate::model::{Census, Finding, FindingCause, Group, Holding, Kind, Snapshot, Verdict};
use crate::names::short_name;
use crate::render::Stacks;
use crate::units;

/// More findings than this are only counted.
const MAX_FINDINGS: usize = 5;

/// "gateway::Session", or "216-byte blocks".
pub fn group_name(group: &Group) -> String {
    let blocks = group.size.map(|size| format!("{}-byte blocks", units::count(size)));
    match &group.type_name {
        Some(name) => short_name(name),
        None => {
            blocks.unwrap_or_else(|| format!("blocks of about {}", units::bytes(group.mean_size())))
        }
    }
}

/// "gateway::Session: 412,000 of 216 B, 85 MiB, 1.9 GiB with what they hold".
pub fn group_summary(group: &Group) -> String {
    let mut text = format!("{}: {}", group_name(group), units::count(group.count));
    if let Some(each) = group.size.filter(|_| group.type_name.is_some()) {
        text += &format!(" of {}", size(each));
    }
    text += &format!(", {}", size(group.bytes));
    if let Some(all) = group.retained_bytes.filter(|&all| all > group.bytes + group.bytes / 10) {
        text += &format!(", {} with what they hold", size(all));
    }
    text
}

/// The lines of each finding. All but a finding's first have no label.
pub fn finding_facts(snapshot: &Snapshot) -> Vec<Fact> {
    let findings = snapshot.assessment.as_ref().map_or(&[][..], |assessment| &assessment.findings);
    // A kill is told with the deaths.
    let findings: Vec<_> = findings.iter().filter(|it| it.cause != FindingCause::OomKill).collect();
    let stacks = (!findings.is_empty()).then(|| Stacks::new(snapshot));
    let shown = findings.iter().take(MAX_FINDINGS).zip(stacks.iter().cycle());
    let mut facts: Vec<_> = shown.flat_map(|(it, stacks)| finding(snapshot, stacks, it)).collect();
    if let Some(more @ 1..) = findings.len().checked_sub(MAX_FINDINGS) {
        facts.push(Fact::new("Leak", format!("and {more} slower ones, which JSON lists")));
    }
    facts
}

pub(super) fn finding(snapshot: &Snapshot, stacks: &Stacks, finding: &Finding) -> Vec<Fact> {
    let lead = snapshot.census.as_ref().and_then(|census| census.group(*finding.groups.first()?));
    let site = finding.sites.first().and_then(|&id| snapshot.site(id));
    let (label, mut what) = match (finding.cause, lead) {
        (FindingCause::Retention, _) => {
            ("Retention", "free memory that the allocator keeps".into())
        }
        (FindingCause::Runtime, _) => ("Leak", format!("in {}", heap_name(snapshot.runtime()))),
        (_, Some(lead)) => ("Leak", group_summary(lead)),
        (FindingCause::Heap, None) => match site.map(|site| &site.sizes[..]) {
            Some([only]) => ("Leak", format!("{}-byte blocks", units::count(only.size))),
            _ => ("Leak", "heap blocks".into()),
        },
        (FindingCause::Mappings, None) => ("Leak", "mapped memory".into()),
        (FindingCause::Unknown | FindingCause::OomKill, None) => {
            ("Leak", "of no known cause yet".to_owned())
        }
    };
    if let Some(value) = finding.bytes_per_second {
        what += &format!(", {}", rate(value));
    }
    let blocks = lead.and_then(|lead| Some(lead.judgement.bytes_per_second? / lead.size? as f64));
    if let Some(blocks) = blocks.filter(|&blocks| blocks >= 0.5 && blocks.is_finite()) {
        what += &format!(" (+{} a second)", units::count(blocks.round() as u64));
    }
    let holding = lead.map(|lead| &lead.holding).or(site.map(|site| &site.holding));
    let holders = holding.into_iter().flat_map(|holding| {
        // The target runs while it is read, so a few blocks of a large group can look lost.
        let is_stray = |lost: &u64| lead.is_some_and(|lead| *lost < lead.bytes / 1000);
        let unreferenced_bytes = holding.unreferenced_bytes.filter(|lost| !is_stray(lost));
        holder_facts(&Holding { unreferenced_bytes, ..holding.clone() })
    });
    let mut lines: Vec<_> = holders.map(|fact| format!("{} {}", fact.label, fact.text)).collect();
    lines.extend(site.map(|site| {
        let place = stacks.own(site).first().and_then(|&frame| stacks.source(frame));
        let place = place.map(|place| format!(" ({place})")).unwrap_or_default();
        let (name, others) = (stacks.headline(site), finding.sites.len() as u64 - 1);
        let is_sure = site.judgement.verdict == Verdict::Growing;
        match others {
            0 if is_sure => format!("allocated in {name}{place}"),
            _ if is_sure => {
                format!("allocated in {name}{place}, with {}", counted(others, "related site"))
            }
            0 => format!("may be allocated in {name}{place}"),
            _ => format!(
                "may be allocated in {name}{place}, or in {}",
                counted(others, "other site")
            ),
        }
    }));
    lines.push(format!("next: {}", finding.next));
    let tone = if finding.bytes_per_second.is_some() { Tone::Alarm } else { Tone::Caution };
    let rest = lines.into_iter().map(|line| Fact::new("", line));
    [Fact::new(label, what).toned(tone)].into_iter().chain(rest).collect()
}

pub fn census_fact(census: &Census) -> Fact {
    let heaps = census.heaps.iter().map(|heap| {
        format!(
            "{}: {} in {}, {} free",
            heap.name,
            size(heap.bytes),
            counted(heap.count, "block"),
            size(heap.free_bytes)
        )
    });
    let mut parts: Vec<_> = heaps.collect();
    let in_heaps = census.heaps.iter().map(|heap| heap.bytes).fold(0, u64::saturating_add);
    parts.push(format!("{} in other mappings", size(census.bytes.saturating_sub(in_heaps))));
    parts
        .extend((census.unread_bytes > 0).then(|| format!("{} unread", size(census.unread_bytes))));
    parts.push(match census.timeline.len() {
        ..=1 => format!("counted in {}", units::seconds(census.seconds)),
        _ => format!("counting has taken {} of CPU", units::seconds(census.cpu_seconds)),
    });
    Fact::new("Census", parts.join("; "))
}

/// All but the group's summary.
pub fn group_facts(kind: Kind, census: &Census, group: &Group) -> Vec<Fact> {
    let mut facts = Vec::from_iter(group.judgement.pattern.map(|_| verdict_fact(&group.judgement)));
    if let Some(delta) = group.delta_bytes.filter(|_| kind == Kind::Diff) {
        let blocks = group.judgement.delta_count.unwrap_or(0);
        facts.push(Fact::new("change", format!("{}, {blocks:+} blocks", change(delta as f64))));
    }
    facts.extend(holder_facts(&group.holding));
    let holder = group.part_of.and_then(|key| census.group(key));
    facts.extend(holder.map(|holder| Fact::new("part of", group_name(holder))));
    facts.extend(peek_facts(&group.peeks));
    facts.push(Fact::new("group", format!("{} ({})", group.key, group.heap)));
    facts
}
