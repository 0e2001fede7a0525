//! A line for each site of a table, which tells it from the others there.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{NO_STACK, Stacks};
use crate::model::Site;

/// More would not fit on a line.
const MAX_PARTS: usize = 10;
/// Stands for callers that tell nothing apart.
const SKIPPED: &str = "…";

/// A parent node, and a frame's name and position.
type Edge<'s> = (usize, &'s str, &'s str);

/// The sites' stacks, merged from the innermost frame out. Node 0 is the root.
#[derive(Default)]
struct Tree<'s> {
    nodes: FxHashMap<Edge<'s>, usize>,
    /// By parent.
    children: FxHashMap<usize, usize>,
    /// By parent and name.
    namesakes: FxHashMap<(usize, &'s str), usize>,
}

impl<'s> Tree<'s> {
    fn child(&mut self, parent: usize, name: &'s str, position: &'s str) -> usize {
        let next = self.nodes.len() + 1;
        *self.nodes.entry((parent, name, position)).or_insert_with(|| {
            *self.children.entry(parent).or_default() += 1;
            *self.namesakes.entry((parent, name)).or_default() += 1;
            next
        })
    }
}

impl Stacks<'_> {
    /// For each site, the program's innermost function and then its callers. A frame has its file
    /// and line where another site has the same names up to there, but not that line.
    pub fn labels(&self, sites: &[&Site]) -> Vec<Vec<String>> {
        let stacks: Vec<_> = sites.iter().map(|site| self.own(site)).collect();
        let frames: FxHashSet<_> = stacks.iter().flatten().copied().collect();
        let texts: FxHashMap<_, _> =
            frames.into_iter().map(|i| (i, (self.name(i), self.position(i)))).collect();

        let mut tree = Tree::default();
        let mut ends = FxHashMap::<usize, usize>::default();
        let mut paths = Vec::new();
        for stack in &stacks {
            let (mut node, mut path) = (0, Vec::new());
            for (name, position) in stack.iter().map(|index| &texts[index]) {
                path.push((node, name.as_str(), position.as_str()));
                node = tree.child(node, name, position);
            }
            *ends.entry(node).or_default() += 1;
            paths.push((path, node));
        }

        let label = |(site, (path, end)): (&&Site, &(Vec<Edge>, usize))| {
            let differs = |depth: usize| depth == 0 || tree.children[&path[depth].0] > 1;
            let last_difference = (0..path.len()).rfind(|&depth| differs(depth)).unwrap_or(0);
            let shared = |depth: usize| depth < last_difference && !differs(depth);
            let mut parts = Vec::new();
            for (depth, &(parent, name, position)) in path.iter().enumerate() {
                if shared(depth) && shared(depth - 1) {
                    continue;
                }
                parts.push(if shared(depth) && shared(depth + 1) {
                    SKIPPED.into()
                } else if tree.namesakes[&(parent, name)] > 1 {
                    format!("{name} ({position})")
                } else {
                    name.into()
                });
            }
            parts.truncate(MAX_PARTS);
            parts.extend(path.is_empty().then(|| NO_STACK.into()));
            // One line can allocate twice, as `new auto(std::make_shared<T>())` does.
            if ends[end] > 1 {
                parts[0] += &format!(" #{:.6}", site.id.to_string());
            }
            parts
        };
        sites.iter().zip(&paths).map(label).collect()
    }

    /// "session.c:31", or without a line "api+0x1a2b".
    fn position(&self, index: usize) -> String {
        let frame = self.frame(index);
        match frame.file.as_deref().zip(frame.line) {
            Some((file, line)) => {
                let name = file.rsplit('/').next().unwrap_or(file);
                format!("{}:{line}", crate::units::printable(name))
            }
            None => self.address(index),
        }
    }
}
