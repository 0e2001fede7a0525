//! Gives each bucket its type, and remembers it so that a group keeps its key from count to count.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::shape::{Shape, size_class};
use super::tally::{Bucket, Buckets};
use super::{Kind, rtti};
use crate::heap::modules::{Module, Modules, file_name};
use crate::heap::symbols::SymbolTable;
use crate::memory::{Memory, RangeSet};

const MAX_NAME: usize = 200;
const MAX_REMEMBERED: usize = 1 << 16;
/// A verdict from fewer samples holds for one count only.
const MIN_SAMPLES: usize = 4;

pub type Type = (Kind, Option<String>);

#[derive(Default)]
pub struct Types {
    /// What `statics` is true of.
    modules: Vec<Module>,
    statics: FxHashMap<u64, Type>,
    /// Whether blocks that look like a container's nodes are that, by size class.
    nodes: FxHashMap<(Shape, u64), bool>,
    pub unreadable: BTreeSet<PathBuf>,
}

impl Types {
    /// Names the classes, and returns the addresses that only a symbol can name.
    pub fn read_classes(
        &mut self,
        memory: &dyn Memory,
        modules: &Modules,
        heaps: &RangeSet,
        buckets: &Buckets,
    ) -> Vec<u64> {
        if self.modules != modules.list || self.statics.len() > MAX_REMEMBERED {
            (self.modules, self.statics, self.unreadable) =
                (modules.list.clone(), <_>::default(), <_>::default());
        }
        let mut unnamed = Vec::new();
        for bucket in &buckets.list {
            let Shape::Static(address) = bucket.shape else { continue };
            if self.statics.contains_key(&address) {
                continue;
            }
            // A block that was never written to may still point to the allocator's own globals.
            if heaps.contains(address) {
                self.statics.insert(address, (Kind::Untyped, None));
                continue;
            }
            match rtti::class(memory, modules, address) {
                Ok(Some(name)) => _ = self.statics.insert(address, named(Kind::Class, name)),
                Ok(None) => unnamed.push(address),
                Err(rtti::Unreadable) => {
                    self.unreadable.extend(modules.at(address).map(|module| module.path.clone()));
                    unnamed.push(address);
                }
            }
        }
        unnamed
    }

    pub fn of(
        &mut self,
        bucket: &Bucket,
        memory: &dyn Memory,
        modules: &Modules,
        symbols: &SymbolTable,
    ) -> Type {
        let plain = |kind, name: &str| (kind, Some(name.to_owned()));
        match bucket.shape {
            Shape::Static(address) => {
                let entry = self.statics.entry(address);
                entry.or_insert_with(|| pointer_to(address, modules, symbols)).clone()
            }
            Shape::Text => plain(Kind::Text, "text"),
            Shape::PointerArray => plain(Kind::PointerArray, "array of pointers"),
            Shape::MapNode if self.are_nodes(bucket, memory) => {
                plain(Kind::MapNode, "std::map node")
            }
            Shape::ListNode if self.are_nodes(bucket, memory) => plain(Kind::ListNode, "list node"),
            Shape::MapNode | Shape::ListNode | Shape::Untyped => (Kind::Untyped, None),
        }
    }

    /// Whether most samples are pointed back to by their neighbour.
    fn are_nodes(&mut self, bucket: &Bucket, memory: &dyn Memory) -> bool {
        let key = (bucket.shape, size_class(bucket.max_size));
        if let Some(&known) = self.nodes.get(&key) {
            return known;
        }
        let is_node = |&&node: &&u64| {
            let [first, second] = memory.words(node);
            match bucket.shape {
                // The root's parent is the map itself, whose parent is the root.
                Shape::MapNode => memory.words::<4>(second)[1..].contains(&node),
                _ => memory.words::<2>(first)[1] == node,
            }
        };
        let verdict = bucket.samples().iter().filter(is_node).count() * 2 > bucket.samples().len();
        if bucket.samples().len() >= MIN_SAMPLES {
            self.nodes.insert(key, verdict);
        }
        verdict
    }
}

/// An offset would change with each build, so a pointer without a symbol goes by its module.
fn pointer_to(address: u64, modules: &Modules, symbols: &SymbolTable) -> Type {
    match (symbols.at(address), modules.at(address)) {
        // A program that was built without type information.
        (Some(symbol), _) if let Some(class) = symbol.name.strip_prefix("vtable for ") => {
            named(Kind::Class, rtti::object_in(class))
        }
        (Some(symbol), _) => named(Kind::StaticPointer, format!("pointer to {}", symbol.name)),
        (None, Some(module)) => {
            named(Kind::StaticPointer, format!("pointer into {}", file_name(&module.path)))
        }
        (None, None) => (Kind::Untyped, None),
    }
}

fn named(kind: Kind, name: String) -> Type {
    match name.char_indices().nth(MAX_NAME) {
        Some((end, _)) => (kind, Some(format!("{}...", &name[..end]))),
        None => (kind, Some(name)),
    }
}
