//! Which blocks point to which, and which of them can be reached from a root.
//!
//! Memory is read once, in address order, since following each pointer would cost a system call.

use std::ops::Range;

use super::memory::{Memory, STREAMING, WORD, Window};

/// Links beyond this many are not kept; their blocks are read again if they are reached.
pub const MAX_LINKS: usize = 8 << 20;

/// A traced block, or a chunk that the allocator says is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Node {
    pub start: u64,
    pub size: u64,
    /// An index of the caller's, or [`Node::UNTRACED`].
    pub site: u32,
    pub weight: u32,
    /// Tells this block from the next one at its address.
    pub birth: u32,
    /// The bytes that the allocator rounded up by. Programs may use them, so they are searched.
    pub slack: u8,
}

impl Node {
    pub const UNTRACED: u32 = u32::MAX;

    pub fn untraced(start: u64, size: u64) -> Self {
        Self { start, size, site: Self::UNTRACED, ..Self::default() }
    }

    pub fn is_traced(&self) -> bool {
        self.site != Self::UNTRACED
    }

    /// A pointer to a block of no bytes holds it too.
    pub fn end(&self) -> u64 {
        self.start + self.size.max(1)
    }
}

/// Kinds of root. A block that several hold is put down to the first, which says most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Global,
    Stack,
    Register,
    Untraced,
    /// No pointer was found, but the block is not known to be lost.
    Unconfirmed,
}

impl Class {
    const ALL: [Self; 5] =
        [Self::Global, Self::Stack, Self::Register, Self::Untraced, Self::Unconfirmed];
}

/// A pointer from outside the blocks: its class, and its address or a register's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Root(u64);

impl Root {
    const NONE: Self = Self(u64::MAX);

    pub fn new(class: Class, place: u64) -> Self {
        Self((class as u64) << 56 | place)
    }

    pub fn class(self) -> Class {
        Class::ALL[(self.0 >> 56) as usize]
    }

    pub fn place(self) -> u64 {
        self.0 & ((1 << 56) - 1)
    }
}

/// Finds the node that an address points into.
struct Index<'a> {
    nodes: &'a [Node],
    /// Every [`Index::STRIDE`]th start, so that most of a search stays in the processor's cache.
    samples: Vec<u64>,
    span: u64,
    low: u64,
}

impl<'a> Index<'a> {
    const STRIDE: usize = 16;

    fn new(nodes: &'a [Node]) -> Self {
        let low = nodes.first().map_or(0, |node| node.start);
        let span = nodes.last().map_or(0, |node| node.end() - low);
        let samples = nodes.iter().step_by(Self::STRIDE).map(|node| node.start).collect();
        Self { nodes, samples, span, low }
    }

    fn find(&self, address: u64) -> Option<u32> {
        let first =
            self.samples.partition_point(|&start| start <= address).checked_sub(1)? * Self::STRIDE;
        let group = &self.nodes[first..self.nodes.len().min(first + Self::STRIDE)];
        let index = first + group.iter().filter(|node| node.start <= address).count() - 1;
        (address < self.nodes[index].end()).then_some(index as u32)
    }

    /// Visits each word of `range` that points into a node, with the word's address and the node.
    fn pointers(
        &self,
        window: &mut Window<impl Memory>,
        range: Range<u64>,
        mut visit: impl FnMut(u64, u32),
    ) {
        window.runs(range, |at, words| {
            for (i, &word) in words.iter().enumerate() {
                if word.wrapping_sub(self.low) < self.span
                    && let Some(node) = self.find(word)
                {
                    visit(at + i as u64 * WORD, node);
                }
            }
        });
    }

    /// The bytes to search for the pointers that a node holds.
    fn contents(&self, index: usize) -> Range<u64> {
        let node = &self.nodes[index];
        let next = self.nodes.get(index + 1).map_or(u64::MAX, |next| next.start);
        node.start..next.min(node.start + node.size + u64::from(node.slack))
    }
}

pub struct Graph<'a, M> {
    memory: &'a M,
    index: Index<'a>,
    /// The best root that points straight at each node.
    roots: Vec<Root>,
    /// Node `i` points to `links[starts[i]..starts[i + 1]]`, if `starts` goes that far.
    links: Vec<u32>,
    starts: Vec<u32>,
}

/// For each node, the shortest way to it from the best root.
pub struct Reach {
    /// The nodes that were reached, each after its parent.
    pub order: Vec<u32>,
    /// A node that a root points to is its own parent.
    pub parents: Vec<u32>,
    roots: Vec<Root>,
}

impl Reach {
    const UNREACHED: u32 = u32::MAX;

    pub fn root(&self, node: usize) -> Option<Root> {
        (self.parents[node] != Self::UNREACHED).then(|| self.roots[node])
    }
}

impl<'a, M: Memory> Graph<'a, M> {
    /// Searches `nodes`, and what `areas` has outside them. Both are sorted.
    pub fn read(
        memory: &'a M,
        nodes: &'a [Node],
        areas: &[(Range<u64>, Class)],
        max_links: usize,
    ) -> Self {
        let index = Index::new(nodes);
        let (mut roots, mut links, mut starts) =
            (vec![Root::NONE; nodes.len()], Vec::new(), vec![0]);
        let mut window = Window::new(memory, STREAMING);
        let (mut areas, mut searched) = (areas, 0);
        for i in 0..=nodes.len() {
            let until = nodes.get(i).map_or(u64::MAX, |node| node.start);
            while let Some((area, class)) = areas.first() {
                let gap = area.start.max(searched)..area.end.min(until);
                index.pointers(&mut window, gap, |at, node| {
                    roots[node as usize] = roots[node as usize].min(Root::new(*class, at));
                });
                if area.end > until {
                    break;
                }
                areas = &areas[1..];
            }
            let Some(node) = nodes.get(i) else { break };
            searched = index.contents(i).end;
            // A block with others inside it is a pool's. It is held for as long as they are.
            if searched < node.start + node.size {
                roots[i] = roots[i].min(Root::new(Class::Untraced, node.start));
            }
            if links.len() < max_links {
                let first = links.len();
                index.pointers(&mut window, index.contents(i), |_, to| {
                    if to as usize != i
                        && links[first..].last() != Some(&to)
                        && links.len() < max_links
                    {
                        links.push(to);
                    }
                });
                if links.len() < max_links {
                    starts.push(links.len() as u32);
                }
            }
        }
        Self { memory, index, roots, links, starts }
    }

    pub fn add_register(&mut self, tid: u32, value: u64) {
        if let Some(node) = self.index.find(value) {
            let root = &mut self.roots[node as usize];
            *root = Root::new(Class::Register, tid.into()).min(*root);
        }
    }

    /// Follows the links from each class of root in turn. Untraced nodes are roots themselves, and
    /// so are the traced ones for which `may_be_lost` is false.
    pub fn reach(mut self, may_be_lost: impl Fn(&Node) -> bool) -> Reach {
        let nodes = self.index.nodes;
        let roots = std::mem::take(&mut self.roots);
        let mut reach =
            Reach { order: Vec::new(), parents: vec![Reach::UNREACHED; nodes.len()], roots };
        let mut window = Window::new(self.memory, 4096);
        for class in Class::ALL {
            let mut next = reach.order.len();
            for (i, node) in nodes.iter().enumerate() {
                let pointed = reach.roots[i] != Root::NONE && reach.roots[i].class() == class;
                let assumed = match class {
                    Class::Untraced => !node.is_traced(),
                    Class::Unconfirmed => !may_be_lost(node),
                    _ => false,
                };
                if reach.parents[i] == Reach::UNREACHED && (pointed || assumed) {
                    if !pointed {
                        reach.roots[i] = Root::new(class, node.start);
                    }
                    reach.parents[i] = i as u32;
                    reach.order.push(i as u32);
                }
            }
            while let Some(&from) = reach.order.get(next) {
                next += 1;
                self.follow(from as usize, &mut window, |to| {
                    if reach.parents[to as usize] == Reach::UNREACHED {
                        reach.parents[to as usize] = from;
                        reach.roots[to as usize] = reach.roots[from as usize];
                        reach.order.push(to);
                    }
                });
            }
        }
        reach
    }

    fn follow(&self, node: usize, window: &mut Window<M>, mut visit: impl FnMut(u32)) {
        match self.starts.get(node..node + 2) {
            Some(&[from, to]) => {
                self.links[from as usize..to as usize].iter().copied().for_each(visit)
            }
            _ => self.index.pointers(window, self.index.contents(node), |_, to| visit(to)),
        }
    }
}

#[cfg(test)]
mod tests {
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

            let holder =
                |at: u64| nodes.iter().position(|n| (n.start..n.start + n.size).contains(&at));
            let mut expected: BTreeSet<_> =
                (0..nodes.len()).filter(|&i| !nodes[i].is_traced()).collect();
            let mut known = None;
            while known.replace(expected.len()) != Some(expected.len()) {
                for (&at, word) in &memory {
                    if holder(at).map_or(area.contains(&at), |i| expected.contains(&i)) {
                        expected
                            .extend(nodes.iter().position(|n| (n.start..n.end()).contains(word)));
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
}
