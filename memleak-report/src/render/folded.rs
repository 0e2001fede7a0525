//! Folded stacks: a line for each, outermost frame first, then its weight. A diff has two
//! weights, the old and the new.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::Weight;
use super::stack::{NO_STACK, Stacks, TRUNCATED, stand_in};
use crate::model::{Kind, Snapshot, View};

/// Beyond any real weight, and small enough for readers that add and scale in 64 bits.
const MAX_VALUE: u64 = 1 << 55;

/// The frame that is drawn on top of a growing site.
pub const GROWING: &str = "[growing]";

/// How much of each stack the lines have.
#[derive(Clone, Copy, PartialEq)]
pub enum Frames {
    All,
    /// Those that text shows, and after a growing site's, [`GROWING`].
    Drawn,
}

pub fn render(snapshot: &Snapshot, view: &View, weight: Weight) -> String {
    lines(snapshot, view, weight, Frames::All).concat()
}

/// Equal stacks are merged, and callers come directly before their callees.
pub fn lines(snapshot: &Snapshot, view: &View, weight: Weight, frames: Frames) -> Vec<String> {
    let stacks = Stacks::new(snapshot);
    let by_frame: Vec<_> = (0..snapshot.frames.len()).map(|i| field(&stacks.name(i))).collect();
    // Comparing the names' ranks instead of the names makes the merge several times faster.
    let names = by_frame.iter().map(String::as_str).chain([NO_STACK, TRUNCATED, GROWING]);
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let rank = |name: &str| names.partition_point(|&other| other < name) as u32;
    let ranks: Vec<_> = by_frame.iter().map(|name| rank(name)).collect();

    let mut merged = BTreeMap::<Vec<u32>, (u64, u64)>::new();
    let mut room = MAX_VALUE;
    for site in &view.sites {
        let new = weight.of(site).min(room);
        room -= new;
        let change = weight.change(site).filter(|_| snapshot.kind == Kind::Diff).unwrap_or(0);
        let old = new.saturating_sub_signed(change);
        if new == 0 && old == 0 {
            continue;
        }
        let root = stand_in(site);
        let stack = match frames {
            Frames::All => site.stack.clone(),
            Frames::Drawn => stacks.telling(site),
        };
        // In a diff, red means something else.
        let marked =
            frames == Frames::Drawn && snapshot.kind != Kind::Diff && site.judgement.is_finding();
        let path = root.map(rank).into_iter().chain(stack.iter().rev().map(|&i| ranks[i]));
        let path = path.chain(marked.then(|| rank(GROWING)));
        let sums = merged.entry(path.collect()).or_default();
        *sums = (sums.0.saturating_add(old).min(MAX_VALUE), sums.1 + new);
    }
    let line = |(path, (old, new)): (Vec<u32>, (u64, u64))| {
        let mut line = path.iter().map(|&rank| names[rank as usize]).collect::<Vec<_>>().join(";");
        let _ = match snapshot.kind {
            Kind::Diff => writeln!(line, " {old} {new}"),
            _ => writeln!(line, " {new}"),
        };
        line
    };
    merged.into_iter().map(line).collect()
}

/// The format has no escapes, so a name must not look like a separator, a weight or a comment.
pub fn field(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    if let Some((_, last)) = name.rsplit_once(' ')
        && last.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        let space = name.len() - last.len() - 1;
        name.replace_range(space..=space, "_");
    }
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_syntax() {
        assert_eq!(
            ["<[u8; 4]>::to_vec", "lambda 12", "# note", " ", "operator new"].map(field),
            ["<[u8: 4]>::to_vec", "lambda_12", "_# note", "_", "operator new"]
        );
    }
}
