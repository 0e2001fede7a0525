//! The kernel's own account of the target's memory, and how the traced views square with it.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::Judgement;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// At the start of the window, and at its end or when the target was last seen.
    pub start: Usage,
    pub end: Usage,
    pub limit: Option<Limit>,
    /// The size of a transparent huge page, if the host gives those unasked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub huge_page_bytes: Option<u64>,
    /// What [`Usage::footprint_bytes`] did in between.
    #[serde(default)]
    pub footprint: Option<Footprint>,
    /// The language runtime in the target, if it keeps a heap of its own.
    pub runtime: Option<Runtime>,
    #[serde(default)]
    pub released: Released,
    /// The figures behind `explanation`.
    pub growth: Option<Growth>,
    /// Where the growth went, in a sentence.
    pub explanation: Option<String>,
}

/// The target's own memory over time, judged by the same rules as a site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// The times of `series`, which has the gain since the first of them.
    pub seconds: Vec<f64>,
    #[serde(flatten)]
    pub judgement: Judgement,
}

/// Bytes, summed over the target's running processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub virtual_bytes: u64,
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    pub swap_bytes: u64,
    /// Shared memory that is open but not mapped, and so in none of the kernel's figures above.
    #[serde(default)]
    pub memfd_bytes: u64,
    /// The descriptors that keep it.
    #[serde(default)]
    pub memfd_count: u64,
}

impl Usage {
    /// The memory that the kernel cannot take back: all but the pages of files.
    pub fn footprint_bytes(&self) -> u64 {
        let parts = [self.anonymous_bytes, self.swap_bytes, self.shared_bytes, self.memfd_bytes];
        parts.into_iter().fold(0, u64::saturating_add)
    }

    pub fn resident_bytes(&self) -> u64 {
        self.anonymous_bytes.saturating_add(self.file_bytes).saturating_add(self.shared_bytes)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            virtual_bytes: self.virtual_bytes.saturating_add(other.virtual_bytes),
            anonymous_bytes: self.anonymous_bytes.saturating_add(other.anonymous_bytes),
            file_bytes: self.file_bytes.saturating_add(other.file_bytes),
            shared_bytes: self.shared_bytes.saturating_add(other.shared_bytes),
            swap_bytes: self.swap_bytes.saturating_add(other.swap_bytes),
            memfd_bytes: self.memfd_bytes.saturating_add(other.memfd_bytes),
            memfd_count: self.memfd_count.saturating_add(other.memfd_count),
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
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

impl Limit {
    pub fn used_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.free_bytes)
    }

    pub fn used_share(&self) -> f64 {
        self.used_bytes() as f64 / self.bytes.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitOwner {
    Cgroup,
    Machine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    Python,
    Perl,
    V8,
    Go,
    Jvm,
    Ruby,
    Php,
    Dotnet,
}

impl Runtime {
    /// As in JSON, and as the census calls its heap.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Perl => "perl",
            Self::V8 => "v8",
            Self::Go => "go",
            Self::Jvm => "jvm",
            Self::Ruby => "ruby",
            Self::Php => "php",
            Self::Dotnet => "dotnet",
        }
    }

    /// The runtime whose code is in the file at `path`. Go has no file of its own.
    pub fn of_module(path: &str) -> Option<Self> {
        let file = path.trim_end_matches(" (deleted)").rsplit('/').next()?;
        let name = file.split(|c: char| c.is_ascii_digit() || c == '.').next()?;
        match name {
            "python" | "libpython" => Some(Self::Python),
            "perl" | "libperl" => Some(Self::Perl),
            "node" | "nodejs" | "libnode" | "deno" => Some(Self::V8),
            "libjvm" => Some(Self::Jvm),
            "ruby" | "libruby" | "libruby-" => Some(Self::Ruby),
            "php" | "php-fpm" | "php-cgi" | "libphp" => Some(Self::Php),
            "libcoreclr" => Some(Self::Dotnet),
            _ => file.starts_with("libv8").then_some(Self::V8),
        }
    }
}

/// Memory from before the attach that was given back, or that traced memory took the place of. A
/// view's bytes less this is what the process gained. Null for a view that was not traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Released {
    pub mmap_bytes: Option<u64>,
    pub brk_bytes: Option<u64>,
    /// Anonymous pages only.
    pub faults_bytes: Option<u64>,
}

/// What the window added. The parts add up to `anonymous_bytes` if that is above zero, and a part
/// is null when no traced view could show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Growth {
    /// The kernel's figure for anonymous memory, resident or in swap.
    pub anonymous_bytes: i64,
    /// The faults view's figure for the same.
    pub touched_bytes: Option<i64>,
    /// The kernel's figure for the address space.
    pub virtual_bytes: i64,
    /// The mmap and brk views' figure for the same.
    pub mapped_bytes: Option<i64>,
    /// The largest part.
    pub cause: Option<Cause>,
    pub live_heap_bytes: Option<u64>,
    pub retained_bytes: Option<u64>,
    /// Stands for the two above when the heap was not traced, or too little of it.
    pub allocator_bytes: Option<u64>,
    pub runtime_bytes: Option<u64>,
    pub direct_bytes: Option<u64>,
    pub unexplained_bytes: u64,
}

/// Where growth can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// Blocks that were allocated and not freed.
    LiveHeap,
    /// Memory that the allocator holds beyond its live blocks.
    Retained,
    /// Memory that the allocator took from the kernel, live or not.
    Allocator,
    /// The heap of a [`Runtime`].
    Runtime,
    /// Mappings that the program made without an allocator.
    Direct,
    Unexplained,
}
