//! What holds a group of objects. Only names from the program's code appear here, never its data.

use std::fmt;

use super::Kind;

/// The holders of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub heap: &'static str,
    pub kind: Kind,
    /// The members, and all that the search first reached through them.
    pub retained_bytes: u64,
    /// The bytes of the members that can never be freed: see [`Root::is_lost`].
    pub unreferenced_bytes: u64,
    /// The bytes of the members that wait for the collector, and so are no leak.
    pub garbage_bytes: u64,
    /// The group whose members most of this one's hang off, as a string does off an instance.
    pub part_of: Option<Kind>,
    /// The few that hold the most members, the largest first.
    pub holdings: Vec<Holding>,
}

/// Members of a group that are held in the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub root: Root,
    /// The types on the way from the root to the members, without theirs.
    pub path: Vec<String>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    /// A module's or a class's attribute, a package variable, or the module or package itself.
    Global(String),
    /// A variable that a function has captured.
    Closure { function: String, variable: String },
    /// A variable of a running Python function.
    Local { function: String, variable: String },
    /// A `my` or `state` variable of a sub, or of the main program.
    Lexical { scope: String, variable: String },
    /// The memory of the interpreter itself or of an extension.
    Native,
    /// An object with more references in its count than there are pointers to it.
    Unreferenced,
    /// A cycle of references that nothing else reaches. It is garbage if a collector will free it.
    Cycle { members: Vec<String>, is_garbage: bool },
}

impl Root {
    /// Whether the program can neither reach nor free what this holds.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Unreferenced | Self::Cycle { is_garbage: false, .. })
    }

    pub fn is_garbage(&self) -> bool {
        matches!(self, Self::Cycle { is_garbage: true, .. })
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global(name) => write!(f, "{name}"),
            Self::Closure { function, variable } => {
                write!(f, "{variable} in the closure of {function}")
            }
            Self::Local { function, variable } => write!(f, "local {variable} in {function}"),
            Self::Lexical { scope, variable } => write!(f, "my {variable} in {scope}"),
            Self::Native => write!(f, "the interpreter or an extension"),
            Self::Unreferenced => write!(f, "a reference that native code leaked"),
            Self::Cycle { members, is_garbage } => {
                let state =
                    if *is_garbage { "waits for the collector" } else { "nothing else reaches" };
                let ring: Vec<_> = members.iter().chain(members.first()).cloned().collect();
                write!(f, "a cycle that {state}: {}", ring.join(" -> "))
            }
        }
    }
}

/// `shop.KNOWN_VISITORS (dict) -> here`
impl fmt::Display for Holding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.root)?;
        match (&self.root, self.path.split_first()) {
            (Root::Cycle { .. }, _) | (_, None) => Ok(()),
            (_, Some((first, rest))) => {
                write!(f, " ({first})")?;
                rest.iter().try_for_each(|step| write!(f, " -> {step}"))?;
                write!(f, " -> here")
            }
        }
    }
}
