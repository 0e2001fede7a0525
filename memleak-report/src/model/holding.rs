//! What `--scan` and `--peek` add to a snapshot.

use serde::{Deserialize, Serialize};

use super::Address;

/// Who holds a site's blocks. These fields sit directly in the site's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The part of `bytes` that nothing points to.
    pub unreferenced_bytes: Option<u64>,
    /// The roots that hold the rest, the one that holds most first.
    pub held_by: Option<Vec<String>>,
    /// The way from the first of them, as in "open_sessions -> list of 4,000 -> here".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_through: Option<String>,
}

impl Holding {
    /// Adds the same blocks' holders in another process.
    pub fn add(&mut self, other: Self) {
        if let Some(bytes) = other.unreferenced_bytes {
            self.unreferenced_bytes =
                Some(bytes.saturating_add(self.unreferenced_bytes.unwrap_or(0)));
        }
        if let Some(others) = other.held_by {
            let holders = self.held_by.get_or_insert_default();
            let new: Vec<_> = others.into_iter().filter(|it| !holders.contains(it)).collect();
            holders.extend(new);
            holders.truncate(4);
        }
        self.held_through = self.held_through.take().or(other.held_through);
    }
}

/// How the scan went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub bytes_read: u64,
    pub seconds: f64,
    pub paused: bool,
}

/// The first bytes of a surviving block.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peek {
    pub address: Address,
    pub size: u64,
    pub hex: String,
    /// The same bytes, if they read as text or have some among them.
    pub text: Option<String>,
}
