//! Allocation sizes.

use serde::{Deserialize, Serialize};

use super::SiteHash;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// Every request that was seen, by power of two.
    pub requests: Vec<SizeBucket>,
    /// The sizes whose live count is growing, fastest in bytes first.
    pub growing: Vec<GrowingSize>,
}

/// Requests of `from..=to` bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeBucket {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GrowingSize {
    pub size: u64,
    /// Outstanding blocks.
    pub count: u64,
    pub blocks_per_minute: f64,
    /// The `id`s of the sites behind it.
    pub sites: Vec<SiteHash>,
}

/// A site's outstanding blocks of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeCount {
    pub size: u64,
    pub count: u64,
}
