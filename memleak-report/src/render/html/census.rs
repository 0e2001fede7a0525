//! The census, as the page's scripts are given it.

use serde::Serialize;

use super::data::{Text, Texts};
use crate::model::{Census, Group, Kind, Snapshot};
use crate::render::facts::{self, Tone};
use crate::render::{Stacks, holders};
use crate::units::printable;

#[derive(Serialize)]
pub struct PageCensus<'a> {
    /// The times of each group's `series`.
    seconds: &'a [f64],
    groups: Vec<PageGroup<'a>>,
    omitted: u64,
    paths: Vec<PagePath>,
}

#[derive(Serialize)]
struct PageGroup<'a> {
    name: Text,
    verdict: Option<(Text, Tone)>,
    rate: Option<f64>,
    count: u64,
    /// Of one block.
    size: Option<u64>,
    bytes: u64,
    retained: Option<u64>,
    change: Option<i64>,
    lost: bool,
    /// The group that it is a part of, or else the way from its first holder.
    holder: Option<Text>,
    facts: Vec<(Text, Text, Tone)>,
    series: &'a [Option<i64>],
}

/// Bytes that are held in one way.
#[derive(Serialize)]
struct PagePath {
    /// The blocks first, and their root last.
    stack: Vec<Text>,
    bytes: u64,
    growing: bool,
}

impl<'a> PageCensus<'a> {
    pub fn of(snapshot: &Snapshot, census: &'a Census, texts: &mut Texts) -> Self {
        let holders = holders::as_stacks(snapshot, census);
        let stacks = Stacks::new(&holders);
        let paths = holders.heap.iter().flat_map(|view| &view.sites).map(|site| PagePath {
            stack: site.stack.iter().map(|&frame| texts.add(stacks.name(frame))).collect(),
            bytes: site.bytes,
            growing: facts::verdict_tone(&site.judgement) == Tone::Alarm,
        });
        let paths = paths.collect();
        let groups = census.groups.iter().map(|it| PageGroup::of(snapshot.kind, census, it, texts));
        Self {
            seconds: &census.timeline,
            groups: groups.collect(),
            omitted: census.groups_omitted,
            paths,
        }
    }
}

impl<'a> PageGroup<'a> {
    fn of(kind: Kind, census: &Census, group: &'a Group, texts: &mut Texts) -> Self {
        let (judgement, holding) = (&group.judgement, &group.holding);
        let word = texts.add(facts::verdict_word(judgement.verdict).into());
        let whole = group.part_of.and_then(|key| census.group(key));
        let way = holding.held_through.as_ref().or(holding.held_by.iter().flatten().next());
        let holder = match whole {
            Some(whole) => Some(format!("part of {}", facts::group_name(whole))),
            // What holds the few blocks that are not lost would only mislead.
            None => way.filter(|_| !group.is_lost()).cloned(),
        };
        Self {
            name: texts.add(printable(&facts::group_name(group))),
            verdict: judgement.pattern.map(|_| (word, facts::verdict_tone(judgement))),
            rate: facts::telling_rate(judgement),
            count: group.count,
            size: group.size,
            bytes: group.bytes,
            retained: group.retained_bytes,
            change: group.delta_bytes,
            lost: group.is_lost(),
            holder: holder.map(|holder| texts.add(printable(&holder))),
            facts: texts.facts(facts::group_facts(kind, census, group)),
            series: &judgement.series,
        }
    }
}
