//! A count of all that is in the target's memory, whenever it was allocated.

use serde::{Deserialize, Serialize};

use super::{Holding, Judgement, Peek, SiteHash};

/// The `heap` of the groups that no allocator manages.
pub const MAPPINGS: &str = "mappings";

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
    pub count: u64,
    pub bytes: u64,
    /// `bytes`, and all that hangs off these blocks.
    pub retained_bytes: Option<u64>,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peeks: Vec<Peek>,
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
    pub fn group(&self, key: SiteHash) -> Option<&Group> {
        self.groups.iter().find(|group| group.key == key)
    }
}

impl Group {
    pub fn is_mapping(&self) -> bool {
        self.heap == MAPPINGS
    }

    /// Whether nothing points to most of it.
    pub fn is_lost(&self) -> bool {
        self.holding.unreferenced_bytes > Some(self.bytes / 2)
    }

    pub fn mean_size(&self) -> f64 {
        self.bytes as f64 / self.count.max(1) as f64
    }

    /// Whether a request for `size` bytes can have given one of its blocks.
    pub fn serves(&self, size: u64) -> bool {
        let (size, mean) = (size as f64, self.mean_size());
        match self.size {
            _ if self.is_mapping() => false,
            Some(usable) => (size..=1.25 * size + 32.0).contains(&(usable as f64)),
            None => (mean / 2.0..=2.0 * mean).contains(&size),
        }
    }
}
