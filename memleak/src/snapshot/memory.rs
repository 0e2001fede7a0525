//! The kernel's own account of the target's memory.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// At the start of the window, and at its end or when the target was last seen.
    pub start: Usage,
    pub end: Usage,
    pub limit: Option<Limit>,
    /// Where the growth went, in a sentence.
    pub explanation: Option<String>,
}

/// Bytes, summed over the target's processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub virtual_bytes: u64,
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    pub swap_bytes: u64,
}

impl Usage {
    pub fn resident_bytes(&self) -> u64 {
        self.anonymous_bytes.saturating_add(self.file_bytes).saturating_add(self.shared_bytes)
    }
}

/// The limit that the target would meet first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub of: LimitOwner,
    pub bytes: u64,
    /// What is left, counting page cache that can be reclaimed as free.
    pub free_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitOwner {
    Cgroup,
    Machine,
}
