//! Sums what the search found by site, and words the way from a holder to its blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memleak_common::control::Weight;
use memleak_report::model::Holding;
use memleak_report::units;
use rustc_hash::FxHashMap;

use super::graph::{Class, Node, Reach, Root};

pub const UNTRACED: &str = "untraced memory";
const MAX_HOLDERS: usize = 4;
/// A longer chain shows its two ends.
const MAX_LINKS: usize = 4;
/// Following a chain costs its length, so when many sites share a long one the smallest go without.
const MAX_STEPS: usize = 50_000_000;

/// Names for a sorted list of roots. Many share one, such as the elements of an array.
#[derive(Default)]
pub struct RootNames {
    names: Vec<String>,
    by_name: FxHashMap<String, u32>,
    /// The first root of each run that shares a name.
    runs: Vec<(Root, u32)>,
}

impl RootNames {
    /// Roots come in rising order.
    pub fn push(&mut self, root: Root, name: &str) {
        let index = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.by_name.insert(name.into(), self.names.len() as u32);
            self.names.push(name.into());
            self.names.len() as u32 - 1
        });
        if self.runs.last().is_none_or(|run| run.1 != index) {
            self.runs.push((root, index));
        }
    }

    fn of(&self, root: Root) -> u32 {
        self.runs[self.runs.partition_point(|run| run.0 <= root) - 1].1
    }
}

/// The roots that hold traced blocks, sorted.
pub fn roots(nodes: &[Node], reach: &Reach) -> Vec<Root> {
    let traced = (0..nodes.len()).filter(|&i| nodes[i].is_traced());
    let mut roots: Vec<_> = traced.filter_map(|i| reach.root(i)).collect();
    roots.retain(|root| root.class() != Class::Unconfirmed);
    roots.sort_unstable();
    roots.dedup();
    roots
}

/// One site's blocks, in all processes.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    unreferenced_bytes: u64,
    /// The bytes that each holder has, and the way to them.
    held: BTreeMap<String, (u64, Option<String>)>,
}

impl Findings {
    /// `site_bytes` is from a moment before the scan.
    pub fn into_holding(self, site_bytes: u64) -> Holding {
        let mut held: Vec<_> = self.held.into_iter().collect();
        held.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
        held.truncate(MAX_HOLDERS);
        Holding {
            unreferenced_bytes: Some(self.unreferenced_bytes.min(site_bytes)),
            held_through: held.first_mut().and_then(|(_, (_, chain))| chain.take()),
            held_by: Some(held.into_iter().map(|(name, _)| name).collect()),
        }
    }
}

/// The blocks of one site that one holder has.
#[derive(Clone, Copy, Default)]
struct Share {
    bytes: u64,
    weight: u64,
    records: u64,
    /// The block at the median distance: the far ones may hang on a stale pointer.
    typical: u32,
    nearer: u64,
}

/// Adds one process to `findings`, which like `site_name` goes by [`Node::site`].
pub fn add(
    findings: &mut FxHashMap<u32, Findings>,
    nodes: &[Node],
    reach: &Reach,
    names: &RootNames,
    site_name: &dyn Fn(u32) -> String,
) {
    let bytes = |node: &Node| Weight(node.weight).scale(node.size);
    for (i, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_traced()) {
        if reach.root(i).is_none() {
            findings.entry(node.site).or_default().unreferenced_bytes += bytes(node);
        }
    }
    let held = reach.order.iter().filter_map(|&i| {
        let node = Some(&nodes[i as usize]).filter(|node| node.is_traced())?;
        let root = reach.root(i as usize).filter(|root| root.class() != Class::Unconfirmed)?;
        Some((i, node, (node.site, names.of(root))))
    });
    let mut shares = FxHashMap::<_, Share>::default();
    for (_, node, key) in held.clone() {
        let share = shares.entry(key).or_default();
        share.bytes += bytes(node);
        share.weight += u64::from(node.weight);
        share.records += 1;
    }
    for (i, _, key) in held {
        let share = shares.entry(key).or_default();
        if share.nearer <= share.records / 2 {
            (share.typical, share.nearer) = (i, share.nearer + 1);
        }
    }

    let mut largest: Vec<_> = shares.iter().filter(|(_, share)| share.weight > 0).collect();
    largest.sort_unstable_by_key(|&(key, share)| (Reverse(share.bytes), key));
    let mut steps = 0;
    for (&(site, holder), share) in largest {
        let name = &names.names[holder as usize];
        let held = &mut findings.entry(site).or_default().held;
        // Only the leading holder's chain is shown; with several processes that may be another.
        let leads = held.values().all(|(bytes, _)| *bytes < share.bytes);
        let (bytes, chain) = held.entry(name.clone()).or_default();
        *bytes += share.bytes;
        if leads && steps < MAX_STEPS {
            let path = path(nodes, reach, share.typical);
            steps += path.iter().map(|&(_, times)| times as usize).sum::<usize>();
            let links = path.iter().filter_map(|&(passed, times)| {
                let Some(share) = shares.get(&(passed, holder)) else {
                    return (name != UNTRACED).then(|| UNTRACED.to_owned());
                };
                link(share, times, (passed != site).then(|| site_name(passed)))
            });
            *chain = Some(worded(name, links.collect()));
        }
    }
}

/// The sites on the way to a node, from the root's end, each with how often it is passed.
fn path(nodes: &[Node], reach: &Reach, mut node: u32) -> Vec<(u32, u64)> {
    let mut passed = FxHashMap::<u32, (usize, u64)>::default();
    for distance in 0.. {
        let entry = passed.entry(nodes[node as usize].site).or_default();
        *entry = (distance, entry.1 + 1);
        let parent = reach.parents[node as usize];
        if std::mem::replace(&mut node, parent) == parent {
            break;
        }
    }
    let mut passed: Vec<_> = passed.into_iter().collect();
    passed.sort_unstable_by_key(|&(_, (distance, _))| Reverse(distance));
    passed.into_iter().map(|(site, (_, times))| (site, times)).collect()
}

/// Words a site's blocks, of which the way passes `times`. `other` names it if it is not the goal.
fn link(share: &Share, times: u64, other: Option<String>) -> Option<String> {
    let count = units::count(share.weight / u64::from(Weight::ONE.0));
    // The typical block lies a quarter along a list that is held at both ends; a tree is shallower.
    let shape = match times {
        1 if other.is_none() => return None,
        1 if share.records == 1 => "block".into(),
        1 => format!("{count} blocks"),
        _ if times * 5 >= share.records => format!("list of {count}"),
        _ => format!("{count} linked blocks"),
    };
    Some(other.map_or(shape.clone(), |site| format!("{shape} from {site}")))
}

fn worded(holder: &str, mut links: Vec<String>) -> String {
    if links.len() > MAX_LINKS {
        links.splice(MAX_LINKS / 2..links.len() - MAX_LINKS / 2, ["...".to_owned()]);
    }
    let links: String = links.iter().map(|link| format!(" -> {link}")).collect();
    format!("{holder}{links} -> here")
}

#[cfg(test)]
mod tests {
    use super::super::graph::{Graph, MAX_LINKS};
    use super::*;

    const GLOBAL: usize = usize::MAX;

    /// What is said of each site, given each block's site and the pointers between the blocks.
    fn holdings(sites: &[u32], pointers: &[(usize, usize)]) -> BTreeMap<u32, Holding> {
        let start = |block: usize| (block.wrapping_add(1) as u64) << 16;
        let node = |(i, &site)| Node {
            start: start(i),
            size: 1 << 15,
            site,
            weight: 256,
            ..Node::default()
        };
        let nodes: Vec<_> = sites.iter().enumerate().map(node).collect();
        let slots = (0..).step_by(8).zip(pointers);
        let memory: BTreeMap<_, _> =
            slots.map(|(at, &(from, to))| (start(from) + at, start(to))).collect();
        let reach =
            Graph::read(&memory, &nodes, &[(0..1 << 15, Class::Global)], MAX_LINKS).reach(|_| true);
        let mut names = RootNames::default();
        for root in roots(&nodes, &reach) {
            names.push(root, if root.class() == Class::Global { "sessions" } else { UNTRACED });
        }
        let mut findings = FxHashMap::default();
        add(&mut findings, &nodes, &reach, &names, &|site| format!("f{site}"));
        findings.into_iter().map(|(site, found)| (site, found.into_holding(u64::MAX))).collect()
    }

    fn chain(sites: &[u32], pointers: &[(usize, usize)], site: u32) -> String {
        holdings(sites, pointers)[&site].held_through.clone().unwrap()
    }

    fn list(length: usize) -> Vec<(usize, usize)> {
        (0..length).map(|i| (i.wrapping_sub(1), i)).collect()
    }

    #[test]
    fn chains_name_the_containers() {
        assert_eq!(chain(&[0], &list(1), 0), "sessions -> here");
        assert_eq!(chain(&[0; 4000], &list(4000), 0), "sessions -> list of 4,000 -> here");
        assert_eq!(chain(&[1, 0], &list(2), 0), "sessions -> block from f1 -> here");
        assert_eq!(chain(&[1, 1, 1, 0], &list(4), 0), "sessions -> list of 3 from f1 -> here");
        let older = Node::UNTRACED;
        assert_eq!(chain(&[older, older, 0], &list(3), 0), "sessions -> untraced memory -> here");
        assert_eq!(chain(&[older, 0], &[(0, 1)], 0), "untraced memory -> here");
        assert_eq!(
            chain(&[6, 5, 4, 3, 2, 1, 0], &list(7), 0),
            "sessions -> block from f6 -> block from f5 -> ... -> block from f2 -> block from f1 -> here"
        );
        let tree: Vec<_> =
            (0..100).map(|i| (if i == 0 { GLOBAL } else { (i - 1) / 2 }, i)).collect();
        assert_eq!(chain(&[0; 100], &tree, 0), "sessions -> 100 linked blocks -> here");
    }

    #[test]
    fn a_site_is_split_between_its_holders_and_what_is_lost() {
        let sites = [0, 0, 0, Node::UNTRACED, 0, 0];
        let found = &holdings(&sites, &[(GLOBAL, 0), (1, 2), (2, 1), (3, 4), (3, 5)])[&0];
        assert_eq!(found.unreferenced_bytes, Some(2 << 15));
        assert_eq!(found.held_by.as_deref().unwrap(), [UNTRACED, "sessions"]);
    }
}
