//! What a `diff` or a `trend` was made of, and where its inputs did not fit together.

use std::fmt;

use crate::model::{Restart, Snapshot, ViewKind, Window};
use crate::units;

#[derive(Clone, Debug, PartialEq)]
pub enum ComparisonDiagnostic {
    Sides {
        old: Side,
        new: Side,
    },
    /// What accumulates in OLD was multiplied by this.
    Scaled(f64),
    OldIsLater,
    Restarted(Restart),
    ViewInOnlyOne(ViewKind),
    SitesOmitted,
    /// The number of sites.
    MatchedByName(usize),
    /// The sites' names.
    AmbiguousMatches(Vec<String>),
    Inputs {
        snapshots: u64,
        window: Window,
        traced_seconds: f64,
    },
    Restarts {
        count: usize,
        last: Restart,
    },
    /// A note that one of the inputs has.
    OfOld(String),
    OfNewest(String),
}

/// OLD or NEW.
#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    name: String,
    host: String,
    window: Window,
}

impl From<&Snapshot> for Side {
    fn from(snapshot: &Snapshot) -> Self {
        let Snapshot { target, host, window, .. } = snapshot;
        Self { name: target.name.clone(), host: host.clone(), window: *window }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, host, window } = self;
        write!(f, "{name} on {host}, {} to {:.0}", units::seconds(window.seconds), window.end())
    }
}

impl fmt::Display for ComparisonDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WITHIN: &str = "growth is measured within each process";
        match self {
            Self::Sides { old, new } => write!(f, "OLD is {old}; NEW is {new}."),
            Self::Scaled(scale) => write!(
                f,
                "The windows differ in length, so what accumulates in OLD is scaled by {scale:.2}."
            ),
            Self::OldIsLater => f.write_str("OLD is the later of the two."),
            Self::Restarted(restart) => write!(f, "The target {restart}."),
            Self::ViewInOnlyOne(kind) => {
                write!(f, "Only one of the two has the {} view; it is left out.", kind.name())
            }
            Self::SitesOmitted => {
                f.write_str("A snapshot saved with -T lacks some sites, and those count as empty.")
            }
            Self::MatchedByName(count) => {
                let count = units::count(*count as u64);
                write!(f, "Sites matched by name across different builds: {count}.")
            }
            Self::AmbiguousMatches(sites) => {
                let more = (sites.len() > 3).then(|| format!("{} more", sites.len() - 3));
                let names = Vec::from_iter(sites.iter().take(3).cloned().chain(more)).join(", ");
                write!(
                    f,
                    "The match across builds is ambiguous where several calls have the same \
                     function names, so these are each the sum of such calls: {names}."
                )
            }
            Self::Inputs { snapshots, window, traced_seconds } => write!(
                f,
                "{} snapshot{} from {:.0} to {:.0}, with {} of tracing.",
                units::count(*snapshots),
                if *snapshots == 1 { "" } else { "s" },
                window.start,
                window.end(),
                units::seconds(*traced_seconds)
            ),
            Self::Restarts { count: 1, last } => write!(f, "The target {last}; {WITHIN}."),
            Self::Restarts { count, last } => {
                let count = units::count(*count as u64);
                write!(f, "The target had {count} restarts, and last {last}; {WITHIN}.")
            }
            Self::OfOld(note) => write!(f, "OLD: {note}"),
            Self::OfNewest(note) => write!(f, "In the newest snapshot: {note}"),
        }
    }
}
