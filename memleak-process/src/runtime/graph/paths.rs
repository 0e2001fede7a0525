//! A tree of the ways from the roots to the objects. Objects of one type that are reached in the
//! same way share a node of it, so it stays small however many they are.

use rustc_hash::FxHashMap;

use super::Node;
use crate::runtime::Root;
use crate::runtime::groups::KindId;

const MAX_DEPTH: u8 = 16;
/// Beyond this many, objects keep their root and lose the way from it.
const MAX_PATHS: usize = 300_000;

pub type PathId = u32;

/// A root is its own parent.
#[derive(Default)]
pub struct Path {
    pub parent: PathId,
    pub root: u32,
    /// None for a root, and for `malloc`'s buffers, which are in no group of the runtime's.
    pub kind: Option<KindId>,
    pub is_shown: bool,
    pub is_instance: bool,
    pub depth: u8,
    pub count: u64,
    pub bytes: u64,
    pub retained_bytes: u64,
}

#[derive(Default)]
pub struct Paths {
    pub roots: Vec<(Root, PathId)>,
    root_paths: FxHashMap<Root, PathId>,
    pub paths: Vec<Path>,
    children: FxHashMap<(PathId, Option<KindId>, bool), PathId>,
}

impl Paths {
    pub fn is_full(&self) -> bool {
        self.paths.len() > 2 * MAX_PATHS
    }

    pub fn root(&mut self, root: Root) -> PathId {
        if let Some(&path) = self.root_paths.get(&root) {
            return path;
        }
        let (parent, number) = (self.paths.len() as PathId, self.roots.len() as u32);
        let path = self.push(Path { parent, root: number, ..Path::default() });
        self.roots.push((root.clone(), path));
        self.root_paths.insert(root, path);
        path
    }

    /// Counts `node` as reached from the end of `from`, and returns the path that ends in it.
    pub fn add(&mut self, from: PathId, node: &Node, is_shown: bool) -> PathId {
        let key = (from, node.kind, is_shown);
        let id = self.children.get(&key).copied().unwrap_or_else(|| self.extend(key, node));
        let path = &mut self.paths[id as usize];
        path.count += 1;
        path.bytes = path.bytes.saturating_add(node.bytes);
        path.retained_bytes = path.bytes;
        id
    }

    fn extend(&mut self, key: (PathId, Option<KindId>, bool), node: &Node) -> PathId {
        let (mut from, kind, is_shown) = key;
        // All links of a list or a tree are held in the same way as the first.
        let first_link = self.ancestors(from).find(|&id| self.paths[id as usize].kind == kind);
        if let Some(id) = first_link.filter(|_| node.is_instance) {
            return id;
        }
        let Path { root, parent, depth, .. } = self.paths[from as usize];
        if self.paths.len() >= MAX_PATHS {
            from = self.roots[root as usize].1;
        } else if depth >= MAX_DEPTH {
            from = parent;
        }
        self.children.get(&(from, kind, is_shown)).copied().unwrap_or_else(|| {
            let (depth, is_instance) = (self.paths[from as usize].depth + 1, node.is_instance);
            let path =
                Path { parent: from, root, kind, is_shown, is_instance, depth, ..Path::default() };
            let id = self.push(path);
            self.children.insert((from, kind, is_shown), id);
            id
        })
    }

    fn push(&mut self, path: Path) -> PathId {
        self.paths.push(path);
        self.paths.len() as PathId - 1
    }

    /// `id` itself first, and without the root.
    pub fn ancestors(&self, id: PathId) -> impl Iterator<Item = PathId> + '_ {
        let ids = std::iter::successors(Some(id), |&id| Some(self.paths[id as usize].parent));
        ids.take(self.paths[id as usize].depth.into())
    }
}
