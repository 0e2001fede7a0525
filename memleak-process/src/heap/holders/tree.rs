//! The holder tree: for each root, the groups that it points to, the groups that those point to,
//! and so on. Recursion is folded, so a list of any length is one node.

use rustc_hash::FxHashMap;

use super::index::SLOT_BITS;
use super::{Root, UnnamedGlobal};

/// A node's index shares 32 bits with a place in a segment.
const MAX_INDEX: usize = 1 << (32 - SLOT_BITS);
/// Beyond so many nodes, new ones hang off their root, and beyond twice as many there are none.
const MAX_NODES: usize = 1 << 16;
const MAX_DEPTH: u8 = 16;
const MAX_SHORTCUTS: usize = 400_000;

/// What the blocks of one node have in common. A root has neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub group: Option<u32>,
    pub label: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// A root is its own parent, and its own root.
    pub parent: u32,
    pub root: u32,
    pub depth: u8,
    pub key: Key,
    pub count: u64,
    pub bytes: u64,
    /// The blocks and the bytes that its labelled blocks stand for.
    pub weighted: (f64, f64),
    /// How many of its blocks were reached from another of them.
    pub linked: u64,
    /// How many of its blocks led to two or more of their own size.
    pub branching: u64,
    /// How many pointers to what may be new blocks were kept for it.
    pub deferred: u32,
}

#[derive(Default)]
pub struct Tree {
    /// A parent comes before its children.
    pub nodes: Vec<Node>,
    pub roots: FxHashMap<Root, u32>,
    /// By the node of its root.
    pub unnamed: FxHashMap<u32, UnnamedGlobal>,
    /// The node for a key that is reached from a node: a child, or where that is folded into.
    targets: FxHashMap<(u32, Key), u32>,
}

impl Tree {
    pub fn root(&mut self, root: Root) -> u32 {
        let is_full = self.nodes.len() >= MAX_INDEX - 8;
        let root = if is_full && root < Root::OtherMemory { Root::OtherMemory } else { root };
        *self.roots.entry(root).or_insert_with(|| {
            let index = self.nodes.len() as u32;
            self.nodes.push(Node { parent: index, root: index, ..Node::default() });
            index
        })
    }

    /// The node for a block that was reached from `parent`.
    #[inline]
    pub fn below(&mut self, parent: u32, key: Key) -> u32 {
        let node = &mut self.nodes[parent as usize];
        if node.key == key && node.depth > 0 {
            node.linked += 1;
            return parent;
        }
        match self.targets.get(&(parent, key)) {
            Some(&target) => target,
            None => self.add(parent, key),
        }
    }

    /// `node` and those above it, without the root.
    pub fn ancestry(&self, node: u32) -> impl Iterator<Item = (u32, &Node)> + Clone {
        let entry = |index: u32| Some((index, &self.nodes[index as usize]));
        std::iter::successors(entry(node), move |(_, node)| entry(node.parent))
            .take_while(|(_, node)| node.depth > 0)
    }

    #[cold]
    fn add(&mut self, parent: u32, key: Key) -> u32 {
        let Node { depth, root, parent: grandparent, key: from, .. } = self.nodes[parent as usize];
        // Only a step that repeats is recursion: an object's own map is not the one it is in.
        let repeated = self.ancestry(parent).find(|(_, node)| {
            let above = &self.nodes[node.parent as usize];
            node.key == key && (above.key == from && above.depth > 0 || depth >= MAX_DEPTH)
        });
        let target = if let Some((index, _)) = repeated {
            index
        } else if depth >= MAX_DEPTH {
            self.below(grandparent, key)
        } else if depth > 0 && self.nodes.len() >= MAX_NODES {
            self.below(root, key)
        } else if self.nodes.len() >= 2 * MAX_NODES {
            parent
        } else {
            self.nodes.push(Node { parent, root, depth: depth + 1, key, ..Node::default() });
            self.targets.insert((parent, key), self.nodes.len() as u32 - 1);
            return self.nodes.len() as u32 - 1;
        };
        if self.targets.len() < MAX_SHORTCUTS {
            self.targets.insert((parent, key), target);
        }
        target
    }
}
