//! Where the target's processes run, and what each of them holds.

use std::cmp::Reverse;

use super::{Fact, change, size};
use crate::model::{Kind, Snapshot};
use crate::units;

/// Further ones are only counted.
const MAX_LINES: usize = 5;

pub fn container_facts(snapshot: &Snapshot) -> Vec<Fact> {
    lines("Container", snapshot.target.containers().iter().map(|it| it.to_string()).collect())
}

/// If several are running: each one's footprint, the one that gained most first.
pub fn process_facts(snapshot: &Snapshot) -> Vec<Fact> {
    let running = snapshot.target.processes.iter().filter(|process| process.exit.is_none());
    let mut measured: Vec<_> = running.filter_map(|it| Some((it, it.bytes?))).collect();
    if measured.len() < 2 || snapshot.kind != Kind::Snapshot {
        return Vec::new();
    }
    measured.sort_by_key(|&(process, bytes)| Reverse((process.gained_bytes, bytes)));
    let texts = measured.into_iter().map(|(process, bytes)| {
        let name = process.name.as_deref().unwrap_or(&snapshot.target.name);
        let gained = process.gained_bytes.map(|bytes| format!(" ({})", change(bytes as f64)));
        format!("{} {name}: {}{}", process.pid, size(bytes), gained.unwrap_or_default())
    });
    lines("Processes", texts.collect())
}

fn lines(label: &'static str, mut texts: Vec<String>) -> Vec<Fact> {
    if let Some(more @ 2..) = texts.len().checked_sub(MAX_LINES) {
        texts.truncate(MAX_LINES);
        texts.push(format!("and {} more", units::count(more as u64)));
    }
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(texts).map(|(label, text)| Fact::new(label, text)).collect()
}
