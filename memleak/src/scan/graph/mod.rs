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

    /// Adds a pointer that was read apart from the memory.
    pub fn add_root(&mut self, root: Root, value: u64) {
        if let Some(node) = self.index.find(value) {
            let best = &mut self.roots[node as usize];
            *best = root.min(*best);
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
mod tests;
