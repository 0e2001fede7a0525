//! The container that a process runs in.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Runtimes show this many of an id's 64 digits.
const SHORT_ID: usize = 12;

/// Its names come from files that the container's owner may have written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    /// `None` if it has none, or if its runtime's files cannot be read.
    pub name: Option<String>,
    pub pod: Option<Pod>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pod {
    /// Podman's pods have none.
    pub namespace: Option<String>,
    pub name: String,
}

impl Container {
    /// Whether `id` is one that a runtime drew, and not a word that its user chose.
    pub fn is_generated_id(id: &str) -> bool {
        id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit())
    }

    pub fn shorten(id: &str) -> &str {
        if Self::is_generated_id(id) { &id[..SHORT_ID] } else { id }
    }

    pub fn short_id(&self) -> &str {
        Self::shorten(&self.id)
    }

    /// Its name, or else its short id.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or(self.short_id())
    }
}

/// "api (3f2a9c1b7d44) in pod shop/api-7d9f".
impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.short_id())?,
            None => f.write_str(self.short_id())?,
        }
        self.pod.iter().try_for_each(|pod| write!(f, " in pod {pod}"))
    }
}

/// As `--pod` takes it.
impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        f.write_str(&self.name)
    }
}
