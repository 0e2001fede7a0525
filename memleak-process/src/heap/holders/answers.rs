//! Reads each group's holders, and each label's, off the holder tree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::search::Lost;
use super::tree::{Node, Tree};
use super::{Holder, HolderNode, Holders, Holding, Linkage, Root, Step, Subject};
use crate::heap::{Group, Kind};

const MAX_HOLDERS: usize = 4;
/// Fewer blocks than this are the program's frame, such as its server object, not what piles up.
const MIN_OBJECTS: u64 = 8;
/// An object with more blocks of one group than this is a container of them.
const MAX_PARTS: u64 = 256;

pub fn holders(tree: &Tree, lost: Lost, groups: &[Group]) -> Holders {
    let roots: FxHashMap<_, _> = tree.roots.iter().map(|(root, &index)| (index, root)).collect();
    let mut holders = Holders { tree: public_tree(tree, &roots), ..Holders::default() };

    let mut by_group = View { tree, roots: &roots, sees_labels: false }.holdings();
    let wholes = wholes(tree, groups);
    for (index, (group, bytes)) in groups.iter().zip(lost.bytes_by_group).enumerate() {
        let holding = by_group.remove(&Subject::Group(index)).unwrap_or_default();
        // The search reads the heap a moment after the count.
        let unreferenced_bytes = bytes.min(group.bytes);
        let part_of = wholes[index].filter(|&whole| wholes[whole].is_none());
        holders.groups.push(Holding { unreferenced_bytes, part_of, ..holding });
    }

    if tree.nodes.iter().any(|node| node.key.label.is_some()) {
        for (subject, holding) in (View { tree, roots: &roots, sees_labels: true }).holdings() {
            if let Subject::Label(label) = subject {
                holders.labels.insert(label, holding);
            }
        }
    }
    for block in &lost.labelled {
        let bytes = &mut holders.labels.entry(block.label).or_default().unreferenced_bytes;
        *bytes = bytes.saturating_add((block.size as f64 * block.weight).round() as u64);
        holders.unreferenced.push(block.address);
    }
    holders.unreferenced.sort_unstable();
    holders
}

/// The tree without the roots that hold nothing.
fn public_tree(tree: &Tree, roots: &FxHashMap<u32, &Root>) -> Vec<HolderNode> {
    let mut is_kept = vec![false; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().filter(|(_, node)| node.count > 0) {
        (is_kept[index], is_kept[node.root as usize]) = (true, true);
    }
    let (mut nodes, mut indexes) = (Vec::new(), vec![0; tree.nodes.len()]);
    for (index, node) in tree.nodes.iter().enumerate().filter(|&(index, _)| is_kept[index]) {
        let (parent, holder) = match roots.get(&(index as u32)) {
            Some(&root) => (None, Holder::Root(root.clone())),
            None => {
                let (group, label) = (node.key.group.map(|group| group as usize), node.key.label);
                (Some(indexes[node.parent as usize]), Holder::Blocks { group, label })
            }
        };
        indexes[index] = nodes.len();
        nodes.push(HolderNode { parent, holder, count: node.count, bytes: node.bytes });
    }
    nodes
}

/// The tree with each node seen as a group, or as a label where it has one.
struct View<'a> {
    tree: &'a Tree,
    roots: &'a FxHashMap<u32, &'a Root>,
    sees_labels: bool,
}

/// The blocks of one subject that one root holds.
#[derive(Default)]
struct Share {
    bytes: u64,
    /// The bytes and the index of its largest node.
    largest: (u64, u32),
    /// The rest leave out blocks that hang off the subject by way of another.
    count: u64,
    records: u64,
    linked: u64,
    branching: u64,
}

impl View<'_> {
    /// A node's subject, and its blocks and bytes as that subject counts them.
    fn see(&self, node: &Node) -> (Subject, u64, u64) {
        match (node.key.label.filter(|_| self.sees_labels), node.key.group) {
            (Some(label), _) => {
                let (count, bytes) = node.weighted;
                (Subject::Label(label), count.round() as u64, bytes.round() as u64)
            }
            (None, Some(group)) => (Subject::Group(group as usize), node.count, node.bytes),
            (None, None) => (Subject::New, node.count, node.bytes),
        }
    }

    /// The subjects from `node` up to its root, each once however many nodes in a row have it.
    fn subjects(&self, node: u32) -> Vec<Subject> {
        let mut subjects: Vec<_> = self.tree.ancestry(node).map(|(_, n)| self.see(n).0).collect();
        subjects.dedup();
        subjects
    }

    fn holdings(&self) -> FxHashMap<Subject, Holding> {
        let mut holdings = FxHashMap::<_, Holding>::default();
        let mut shares = BTreeMap::<_, Share>::new();
        for (index, node) in (0..).zip(&self.tree.nodes).filter(|(_, node)| node.depth > 0) {
            let ((subject, count, bytes), above) = (self.see(node), self.subjects(index));
            for (_, &holder) in above.iter().enumerate().filter(|&(i, s)| !above[..i].contains(s)) {
                let retained = &mut holdings.entry(holder).or_default().retained_bytes;
                *retained = retained.saturating_add(bytes);
            }
            let share = shares.entry((subject, node.root)).or_default();
            share.bytes = share.bytes.saturating_add(bytes);
            share.largest = share.largest.max((bytes, index));
            if !above[1..].contains(&subject) {
                let follows_itself =
                    node.depth > 1 && self.see(&self.tree.nodes[node.parent as usize]).0 == subject;
                share.count = share.count.saturating_add(count);
                share.records += node.count;
                share.linked += if follows_itself { node.count } else { node.linked };
                share.branching += node.branching;
            }
        }

        let mut largest: Vec<_> = shares.iter().collect();
        largest.sort_by_key(|&(&(_, root), share)| (Reverse(share.bytes), self.roots[&root]));
        for (&(subject, root), share) in largest {
            let holding = holdings.entry(subject).or_default();
            if *self.roots[&root] >= Root::Changing || holding.held_by.len() >= MAX_HOLDERS {
                continue;
            }
            if holding.held_by.is_empty() {
                let subjects = self.subjects(share.largest.1).into_iter().rev();
                holding.path = subjects.map(|on| step(on, &shares[&(on, root)])).collect();
            }
            holding.held_by.push((self.roots[&root].clone(), share.bytes));
        }
        holdings
    }
}

fn step(subject: Subject, share: &Share) -> Step {
    let linkage = if share.linked * 4 < share.records || share.records < 2 {
        Linkage::None
    } else if share.branching * 8 < share.records {
        Linkage::List
    } else {
        Linkage::Tree
    };
    Step { subject, count: share.count, linkage }
}

/// For each group, the other group whose objects most of its bytes are a part of.
fn wholes(tree: &Tree, groups: &[Group]) -> Vec<Option<usize>> {
    let is_class =
        |node: &Node| node.key.group.is_some_and(|g| groups[g as usize].kind == Kind::Class);
    // A container's nodes are a part of the objects in it, not the other way round.
    let mut contents = FxHashMap::<u32, &Node>::default();
    for node in tree.nodes.iter().filter(|node| is_class(node)) {
        let parent = &tree.nodes[node.parent as usize];
        if parent.depth > 0 && !is_class(parent) && node.count * 2 >= parent.count {
            let best = contents.entry(node.parent).or_insert(node);
            *best = if node.bytes > best.bytes { node } else { best };
        }
    }

    let (mut votes, mut totals) = (BTreeMap::<_, u128>::new(), vec![0; groups.len()]);
    for (index, node) in (0..).zip(&tree.nodes) {
        let Some(group) = node.key.group else { continue };
        let numerous = tree.ancestry(index).filter(|(_, above)| {
            above.count >= MIN_OBJECTS && above.count * MAX_PARTS >= node.count
        });
        let top = numerous.clone().filter(|(_, above)| is_class(above)).last().or(numerous.last());
        let whole = top.and_then(|(index, top)| contents.get(&index).unwrap_or(&top).key.group);
        totals[group as usize] += u128::from(node.bytes);
        *votes.entry((group, whole.unwrap_or(group))).or_default() += u128::from(node.bytes);
    }
    let mut wholes = vec![None; groups.len()];
    for ((group, whole), bytes) in votes {
        if group != whole && bytes * 2 > totals[group as usize] {
            wholes[group as usize] = Some(whole as usize);
        }
    }
    wholes
}
