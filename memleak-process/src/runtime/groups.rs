//! Objects added up by type.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

/// A program that makes classes as it runs may have any number of them.
const MAX_KINDS: usize = 50_000;
const MAX_SAMPLES: usize = 8;

/// What the members of a group have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// `shop.Visitor` or `dict`; `Shop::Session` or `HASH`.
    Type(String),
    /// Blocks of this size in the runtime's arenas that are no objects, such as a list's items.
    Buffer(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub kind: Kind,
    /// The bytes of the smallest member and of the largest.
    pub sizes: RangeInclusive<u64>,
    pub count: u64,
    pub bytes: u64,
    /// The addresses of a few members, spread over the group.
    pub samples: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindId(u32);

#[derive(Default)]
pub struct Groups {
    groups: Vec<Group>,
    ids: FxHashMap<Kind, KindId>,
}

impl Groups {
    pub fn id(&mut self, mut kind: Kind) -> KindId {
        if self.groups.len() >= MAX_KINDS && !self.ids.contains_key(&kind) {
            kind = Kind::Type("(other types)".into());
        }
        *self.ids.entry(kind).or_insert_with_key(|kind| {
            self.groups.push(Group {
                kind: kind.clone(),
                sizes: RangeInclusive::new(u64::MAX, 0),
                count: 0,
                bytes: 0,
                samples: vec![],
            });
            KindId(self.groups.len() as u32 - 1)
        })
    }

    pub fn kind(&self, id: KindId) -> &Kind {
        &self.groups[id.0 as usize].kind
    }

    pub fn type_name(&self, id: KindId) -> Option<&str> {
        match self.kind(id) {
            Kind::Type(name) => Some(name),
            Kind::Buffer(_) => None,
        }
    }

    #[inline]
    pub fn add(&mut self, id: KindId, address: u64, bytes: u64) {
        let group = &mut self.groups[id.0 as usize];
        group.sizes = bytes.min(*group.sizes.start())..=bytes.max(*group.sizes.end());
        // The first, second, fourth and so on, of which the last few are kept.
        if (group.count + 1).is_power_of_two() {
            group.samples.insert(0, address);
            group.samples.truncate(MAX_SAMPLES);
        }
        group.count += 1;
        group.bytes = group.bytes.saturating_add(bytes);
    }

    pub fn into_sorted(mut self) -> Vec<Group> {
        self.groups.retain(|group| group.count > 0);
        self.groups.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.kind.cmp(&b.kind)));
        self.groups
    }
}
