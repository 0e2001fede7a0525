//! What the search for holders is asked, and what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use crate::runtime;

#[derive(Default)]
pub struct HoldersRequest<'a> {
    /// In any order. They may belong to an allocator that no walker knows.
    pub labelled: &'a [LabelledBlock],
    /// For a caller that has paused the process: called once, as soon as it may run again. Returns
    /// whether it has stood still until now; if not, the search takes its second look.
    pub end_pause: Option<Box<dyn FnOnce() -> bool + 'a>>,
}

/// A block that the caller knows more of, such as its call site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LabelledBlock {
    pub address: u64,
    /// The size that the program asked for.
    pub size: u64,
    pub label: u32,
    /// How many blocks it stands for, if it is a sample; otherwise 1.
    pub weight: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders {
    /// One for each of the census's groups; empty for those that are mappings.
    pub groups: Vec<Holding>,
    /// Labels whose blocks are all free are left out. Bytes are `size` times `weight`.
    pub labels: BTreeMap<u32, Holding>,
    /// The labelled blocks that are unreferenced, in rising order.
    pub unreferenced: Vec<u64>,
    /// Who holds what, for a flame graph. Each block is in one node, and a parent comes first.
    pub tree: Vec<HolderNode>,
    /// The process was running, so a block is unreferenced if two passes agree. A pointer in a
    /// register, or one that is always on the move, has been missed.
    pub was_running: bool,
    /// Some labelled blocks lie outside the known heaps. The free memory there counts as a holder,
    /// so what is referenced is an upper bound.
    pub has_unknown_free_memory: bool,
    /// What a debug file would need, to name the globals that have no symbol.
    pub unnamed: Vec<UnnamedGlobal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnnamedGlobal {
    /// As its [`Root::Global`] has it.
    pub name: String,
    pub module: PathBuf,
    /// Where its pointers are, in the module's own addresses: the first few, and the last.
    pub offsets: BTreeSet<u64>,
}

/// Who holds a group's blocks, or a label's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    pub unreferenced_bytes: u64,
    /// In cycles that an interpreter's collector will free. They are no leak.
    pub garbage_bytes: u64,
    /// Its own bytes and those of the blocks that were reached through it.
    pub retained_bytes: u64,
    /// The group of the objects that most of this group's blocks hang off, or are the container's
    /// nodes for. That group is itself part of none.
    pub part_of: Option<usize>,
    /// Up to four, with the bytes that each holds, the largest first. Never `Lost` or `Changing`.
    pub held_by: Vec<(Root, u64)>,
    /// The way from the first of `held_by`. The last step is the group or label itself.
    pub path: Vec<Step>,
    /// In place of `path`, for an interpreter's objects.
    pub runtime_path: Option<runtime::Holding>,
}

/// Where a chain of pointers starts. A block with several holders goes to the first sort here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    /// Its name, or else its module and offset: `api+0x4f20`.
    Global(String),
    /// The thread's ID and name are unknown while it runs, and after it has ended.
    Stack(Option<(u32, String)>),
    Register(u32, String),
    /// Memory outside the heaps' blocks, such as the main thread's thread-local variables.
    OtherMemory,
    /// Holds an interpreter's objects: a variable, or a cycle or a leaked reference that has lost
    /// them.
    Runtime(runtime::Root),
    /// Only the second look found a pointer, in a block that had changed.
    Changing,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// An index into the census's groups.
    Group(usize),
    Label(u32),
    /// Blocks that were allocated after the count.
    New,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub subject: Subject,
    /// How many such blocks the root holds.
    pub count: u64,
    pub linkage: Linkage,
}

/// How the blocks of one step point to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    None,
    List,
    Tree,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HolderNode {
    /// An index into the tree; `None` for a root.
    pub parent: Option<usize>,
    pub holder: Holder,
    pub count: u64,
    /// Usable bytes, without those of the nodes below.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Root(Root),
    Blocks { group: Option<usize>, label: Option<u32> },
}

impl fmt::Display for Root {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Global(name) => out.write_str(name),
            Self::Stack(Some((tid, name))) => write!(out, "the stack of thread {tid} ({name})"),
            Self::Stack(None) => out.write_str("a thread's stack"),
            Self::Register(tid, name) => write!(out, "a register of thread {tid} ({name})"),
            Self::OtherMemory => out.write_str("memory outside the heap"),
            Self::Runtime(root) => root.fmt(out),
            Self::Changing => out.write_str("blocks that were changing"),
            Self::Lost => out.write_str("lost"),
        }
    }
}
