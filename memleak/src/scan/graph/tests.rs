use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn block(start: u64, size: u64) -> Node {
    Node { start, size, ..Node::default() }
}

#[test]
fn random_heaps_agree_with_a_plain_search() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut reached, mut lost) = (0, 0);
    for round in 0..100 {
        let mut nodes = Vec::new();
        for i in 0..random.u64(..80) {
            let site = if random.u8(..10) == 0 { Node::UNTRACED } else { 0 };
            nodes.push(Node { site, ..block(0x3_ff00 + i * 64, random.u64(..=8) * 8) });
        }
        let mut place = || 0x3_fe00 + random.u64(..6000);
        let memory: BTreeMap<_, _> = (0..100).map(|_| (place() & !7, place())).collect();
        let area = 0x3_fe80..0x4_0800;

        let holder = |at: u64| nodes.iter().position(|n| (n.start..n.start + n.size).contains(&at));
        let mut expected: BTreeSet<_> =
            (0..nodes.len()).filter(|&i| !nodes[i].is_traced()).collect();
        let mut known = None;
        while known.replace(expected.len()) != Some(expected.len()) {
            for (&at, word) in &memory {
                if holder(at).map_or(area.contains(&at), |i| expected.contains(&i)) {
                    expected.extend(nodes.iter().position(|n| (n.start..n.end()).contains(word)));
                }
            }
        }

        let max_links = [MAX_LINKS, 0, 7][round % 3];
        let reach =
            Graph::read(&memory, &nodes, &[(area, Class::Global)], max_links).reach(|_| true);
        assert_eq!(reach.order.iter().map(|&i| i as usize).collect::<BTreeSet<_>>(), expected);
        (reached, lost) = (reached + expected.len(), lost + nodes.len() - expected.len());
    }
    assert!(reached > 500 && lost > 500, "{reached} {lost}");
}

#[test]
fn a_global_is_named_before_a_nearer_stack() {
    let nodes = [block(0x1000, 16), block(0x2000, 16)];
    let memory = BTreeMap::from([(0x100, 0x2000), (0x9000, 0x1008), (0x1000, 0x2000)]);
    let areas = [(0x100..0x200, Class::Stack), (0x9000..0xa000, Class::Global)];
    let reach = Graph::read(&memory, &nodes, &areas, MAX_LINKS).reach(|_| true);
    assert_eq!((reach.root(1), reach.parents[1]), (Some(Root::new(Class::Global, 0x9000)), 0));
}

#[test]
fn what_a_block_of_doubtful_fate_points_to_is_not_lost() {
    // The head of a list was pushed after its root had been read.
    let nodes = [block(0x1000, 16), block(0x2000, 16), block(0x3000, 16)];
    let memory = BTreeMap::from([(0x2000, 0x1000)]);
    let reach = Graph::read(&memory, &nodes, &[], MAX_LINKS).reach(|node| node.start != 0x2000);
    let classes = [0, 1, 2].map(|i| reach.root(i).map(Root::class));
    assert_eq!(classes, [Some(Class::Unconfirmed), Some(Class::Unconfirmed), None]);
}

#[test]
fn a_pools_block_is_not_lost_for_lack_of_a_pointer_to_its_start() {
    let nodes = [block(0x1000, 0x100), block(0x1010, 16), block(0x1020, 16)];
    let memory = BTreeMap::from([(0x100, 0x1010)]);
    let areas = [(0x100..0x200, Class::Global)];
    assert_eq!(Graph::read(&memory, &nodes, &areas, MAX_LINKS).reach(|_| true).order, [1, 0]);
}
