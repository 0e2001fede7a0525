//! A count of all that is in the target's memory, whenever it was allocated.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Address, Holding, Judgement, Module, Peek, SiteHash};

/// The `heap` of the groups that no allocator manages.
pub const MAPPINGS: &str = "mappings";
/// Two of their types.
pub const THREAD_STACKS: &str = "thread stacks";
pub const UNJOINED_STACKS: &str = "stacks of threads that were never joined";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// Of all groups, the omitted ones too.
    pub bytes: u64,
    pub count: u64,
    /// Resident memory that the allocators keep and could hand out.
    pub free_bytes: u64,
    /// In swap, cut off a core file, or in a part of a heap that made no sense.
    pub unread_bytes: u64,
    /// How long the last count took.
    pub seconds: f64,
    /// What all counts and searches for holders have taken of memleak's own CPU time.
    #[serde(default)]
    pub cpu_seconds: f64,
    /// The target was held still, or this is a core file.
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub heaps: Vec<Heap>,
    /// The times of the counts from the window's start, which are those of each `series`.
    #[serde(default)]
    pub timeline: Vec<f64>,
    /// The verdict on the live blocks of all heaps together.
    #[serde(default)]
    pub live: Judgement,
    /// Most suspect first.
    pub groups: Vec<Group>,
    #[serde(default)]
    pub groups_omitted: u64,
    /// Who holds what, for a flame graph.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<HolderPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unnamed_holders: Vec<UnnamedHolder>,
}

/// What it takes to name a global of a stripped file afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnnamedHolder {
    /// As the groups have it: `api+0x4f20`.
    pub name: String,
    pub module: Module,
    /// Where its pointers are. They lie close together, but may be in several variables.
    pub offsets: Vec<Address>,
}

/// One allocator's or runtime's memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub name: String,
    pub bytes: u64,
    pub count: u64,
    pub free_bytes: u64,
    /// The rate of `free_bytes`, if that is growing.
    pub free_bytes_per_second: Option<f64>,
    /// How to make this allocator give free memory back.
    pub cure: String,
}

/// The blocks of one heap that have one size and type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// The same across processes and rebuilds.
    pub key: SiteHash,
    pub heap: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The usable bytes of one block; `None` if they differ.
    pub size: Option<u64>,
    /// If they differ, the smallest and the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_range: Option<[u64; 2]>,
    pub count: u64,
    pub bytes: u64,
    /// `bytes`, and all that hangs off these blocks.
    pub retained_bytes: Option<u64>,
    /// What waits for the runtime's collector, as of the last search for holders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub garbage_bytes: Option<u64>,
    /// The group that most of these blocks hang off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<SiteHash>,
    /// Against the previous report; in a diff, NEW minus OLD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta_bytes: Option<i64>,
    #[serde(flatten)]
    pub judgement: Judgement,
    #[serde(flatten)]
    pub holding: Holding,
    /// The `id`s of the sites that allocate it, the likeliest to be leaking first.
    #[serde(default)]
    pub sites: Vec<SiteHash>,
    /// While its site is being sought, how much longer that should take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_to_site: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peeks: Vec<Peek>,
    /// If its blocks are objects of a C++ class, their first word in each process.
    #[serde(skip)]
    pub vtables: Vec<u64>,
}

/// Bytes that are held in one way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HolderPath {
    /// The root, then each group on the way.
    pub path: Vec<String>,
    /// The last of them.
    pub group: Option<SiteHash>,
    pub bytes: u64,
    pub count: u64,
}

impl Census {
    /// The most that `allocators` had live, if the count knew them all.
    pub fn live_bytes(&self, allocators: &[&str]) -> Option<u64> {
        let is_counted = |name: &&str| self.heaps.iter().any(|heap| heap.name == *name);
        // Beside another allocator, the C library's may never have been used.
        let is_known = |name: &&str| is_counted(name) || ["glibc", "musl"].contains(name);
        let bytes = self.heaps.iter().map(|heap| heap.bytes).sum::<u64>() + self.unread_bytes;
        (allocators.iter().any(is_counted) && allocators.iter().all(is_known)).then_some(bytes)
    }

    pub fn group(&self, key: SiteHash) -> Option<&Group> {
        self.groups.iter().find(|group| group.key == key)
    }

    /// Adds the count of another process.
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.count += other.count;
        self.free_bytes += other.free_bytes;
        self.unread_bytes += other.unread_bytes;
        self.seconds += other.seconds;
        self.holders.extend(other.holders);
        for holder in other.unnamed_holders {
            if self.unnamed_holders.iter().all(|known| known.name != holder.name) {
                self.unnamed_holders.push(holder);
            }
        }
        for heap in other.heaps {
            let Some(sum) = self.heaps.iter_mut().find(|sum| sum.name == heap.name) else {
                self.heaps.push(heap);
                continue;
            };
            sum.bytes = sum.bytes.saturating_add(heap.bytes);
            (sum.count, sum.free_bytes) =
                (sum.count + heap.count, sum.free_bytes + heap.free_bytes);
        }
        let places: FxHashMap<_, _> = self.groups.iter().map(|group| group.key).zip(0..).collect();
        for group in other.groups {
            match places.get(&group.key) {
                Some(&place) => Group::add(&mut self.groups[place], group),
                None => self.groups.push(group),
            }
        }
    }

    /// Gives a count that had no search for holders what an earlier one of its process found.
    pub fn take_holders_from(&mut self, earlier: &Self) {
        let searched: FxHashMap<_, _> = earlier.groups.iter().map(|it| (it.key, it)).collect();
        for group in &mut self.groups {
            let Some(earlier) = searched.get(&group.key) else { continue };
            let held = earlier.retained_bytes.map(|all| all.saturating_sub(earlier.bytes));
            group.retained_bytes = held.map(|held| held.saturating_add(group.bytes));
            group.garbage_bytes = earlier.garbage_bytes.min(Some(group.bytes));
            (group.part_of, group.holding) = (earlier.part_of, earlier.holding.clone());
            group.holding.unreferenced_bytes =
                earlier.holding.unreferenced_bytes.min(Some(group.bytes));
        }
        self.holders.clone_from(&earlier.holders);
        self.unnamed_holders.clone_from(&earlier.unnamed_holders);
    }
}

impl Group {
    pub(crate) fn add(&mut self, mut other: Self) {
        let all = |group: &Self| group.retained_bytes.unwrap_or(group.bytes);
        let retained = all(self).saturating_add(all(&other));
        // The holders of the larger part come first.
        if other.bytes > self.bytes {
            std::mem::swap(self, &mut other);
        }
        self.retained_bytes = self.retained_bytes.or(other.retained_bytes).and(Some(retained));
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.count += other.count;
        let garbage = self.garbage_bytes.into_iter().chain(other.garbage_bytes);
        self.garbage_bytes = garbage.reduce(u64::saturating_add);
        self.holding.add(other.holding);
        self.vtables.extend(other.vtables);
    }

    pub fn is_mapping(&self) -> bool {
        self.heap == MAPPINGS
    }

    pub fn is_thread_stacks(&self) -> bool {
        let name = self.type_name.as_deref().filter(|_| self.is_mapping());
        name.is_some_and(|name| [THREAD_STACKS, UNJOINED_STACKS].contains(&name))
    }

    /// Whether it is an interpreter's objects of one type.
    pub fn is_of_objects(&self) -> bool {
        self.is_in_interpreter() && self.type_name.is_some()
    }

    pub fn is_in_interpreter(&self) -> bool {
        matches!(&*self.heap, "python" | "perl")
    }

    /// Whether nothing points to most of it.
    pub fn is_lost(&self) -> bool {
        self.holding.unreferenced_bytes > Some(self.bytes / 2)
    }

    /// Whether its blocks may be those of `other`'s requests. glibc hands out a free chunk whole if
    /// splitting it would leave too little for another.
    pub fn is_oversize_of(&self, other: &Self) -> bool {
        let is_next =
            self.size.zip(other.size).is_some_and(|(own, other)| own == other.saturating_add(16));
        is_next
            && self.heap == "glibc"
            && (&self.heap, &self.type_name) == (&other.heap, &other.type_name)
            && self.count < other.count
    }

    /// Whether its blocks differ from `other`'s only in looking like text, or in not doing so.
    pub fn is_alike(&self, other: &Self) -> bool {
        let is_untyped = |it: &Self| it.type_name.as_deref().is_none_or(|name| name == "text");
        (&self.heap, self.size) == (&other.heap, other.size)
            && self.size.is_some()
            && is_untyped(self)
            && is_untyped(other)
    }

    pub fn mean_size(&self) -> f64 {
        self.bytes as f64 / self.count.max(1) as f64
    }

    /// Whether a request for `size` bytes can have given one of its blocks.
    pub fn serves(&self, size: u64) -> bool {
        let range = self.size.map(|size| [size; 2]).or(self.size_range);
        range.is_some_and(|[smallest, largest]| {
            size <= largest && smallest <= size.saturating_add(size / 4 + 32)
        })
    }
}
