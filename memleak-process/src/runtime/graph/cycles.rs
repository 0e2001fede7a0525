//! Cycles among the objects that nothing outside them holds.

use rustc_hash::FxHashMap;

use super::index::{MARKED, SEEN};
use super::{Edge, Node, Objects, Search, Slot};
use crate::runtime::Root;

/// A ring that is longer than this is not found, and its members get no holder.
const MAX_PENDING: usize = 400_000;
/// A longer ring is described by the first member of each type.
const MAX_MEMBERS: usize = 8;

enum Task {
    Follow(Edge),
    /// Read the next slice of edges of the last node on the way.
    Read(u64),
    Leave,
}

/// A depth-first search.
#[derive(Default)]
struct Descent {
    tasks: Vec<Task>,
    way: Vec<(Slot, Node)>,
    positions: FxHashMap<u32, usize>,
    /// Where on the way the objects are.
    objects: Vec<usize>,
    edges: Vec<Edge>,
}

impl<O: Objects> Search<'_, O> {
    pub(super) fn mark_cycles(&mut self) {
        let mut descent = Descent::default();
        self.each_unmarked(|search, _, object, _| {
            descent.tasks.push(Task::Follow(Edge::Reference(object)));
            while let Some(task) = descent.tasks.pop() {
                search.step(task, &mut descent);
                if descent.tasks.len() > MAX_PENDING || search.has_failed() {
                    descent = Descent::default();
                }
            }
        });
    }

    fn step(&mut self, task: Task, descent: &mut Descent) {
        let Descent { tasks, way, positions, objects, edges } = descent;
        match (task, way.last()) {
            (Task::Follow(Edge::Storage(_)), _) => {}
            (Task::Follow(edge), _) => {
                let Some((slot, node)) = self.target(edge) else { return };
                if let Some(&position) = positions.get(&slot.id) {
                    // Buffers that point at each other, as in a deque, hold no references.
                    if objects.last().is_some_and(|&last| last >= position) {
                        self.mark_cycle(&way[position..]);
                    }
                } else if !self.index.has(slot, SEEN) {
                    self.index.set(slot, SEEN);
                    positions.insert(slot.id, way.len());
                    objects.extend(node.object.map(|_| way.len()));
                    way.push((slot, node));
                    tasks.extend([Task::Leave, Task::Read(0)]);
                }
            }
            (Task::Read(cursor), Some(&(slot, _))) if !self.index.has(slot, MARKED) => {
                tasks.extend(self.objects.edges(slot, cursor, edges).map(Task::Read));
                tasks.extend(edges.drain(..).map(Task::Follow));
            }
            (Task::Read(_), _) => {}
            (Task::Leave, _) => {
                way.pop().map(|(slot, _)| positions.remove(&slot.id));
                objects.pop_if(|last| *last == way.len());
            }
        }
    }

    fn mark_cycle(&mut self, ring: &[(Slot, Node)]) {
        let groups = self.objects.groups();
        let name = |node: &Node| groups.type_name(node.kind?);
        // The same ring has to read the same wherever the search entered it.
        let rank = |node: &Node| (node.object.is_none(), !node.is_instance, !node.is_shown);
        let first = (0..ring.len()).min_by_key(|&at| (rank(&ring[at].1), name(&ring[at].1)));
        let (tail, head) = ring.split_at(first.unwrap_or(0));
        let Some(object) = head.first().and_then(|(_, node)| node.object) else { return };
        let shown = head.iter().chain(tail).enumerate().filter(|(at, n)| n.1.is_shown || *at == 0);
        let mut members: Vec<_> = shown.filter_map(|(_, (_, node))| name(node)).collect();
        if members.len() > MAX_MEMBERS {
            let mut named = rustc_hash::FxHashSet::default();
            members.retain(|member| named.len() < MAX_MEMBERS && named.insert(*member));
        }
        let members = members.into_iter().map(String::from).collect();
        let is_garbage = ring.iter().all(|(_, node)| node.is_collected);
        let root = self.paths.root(Root::Cycle { members, is_garbage });
        self.reach(root, Edge::Reference(object));
        self.spread();
        // Even if the ring has changed since it was read, it must not be found again.
        ring.iter().for_each(|&(slot, _)| self.index.set(slot, MARKED));
    }
}
