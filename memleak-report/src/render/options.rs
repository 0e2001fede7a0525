//! What a reader can ask of a report.

use std::path::Path;

use clap::ValueEnum;

use crate::model::{Site, ViewKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A report to read (.txt)
    Text,
    /// One object a line, which is also the snapshot (.json)
    Json,
    /// A line per stack, for other flame graph tools (.folded)
    Folded,
    /// An interactive flame graph (.svg)
    #[value(alias = "svg")]
    Flamegraph,
    /// A gzipped profile for `go tool pprof` and profiling servers (.pb.gz)
    Pprof,
    /// One self-contained page (.html)
    Html,
    /// Metrics for node_exporter's textfile collector (.prom)
    Prometheus,
}

impl Format {
    /// The format that a file's extension stands for, with or without a further `.gz`.
    pub fn implied_by(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        Some(match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1 {
            "txt" | "log" => Self::Text,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "folded" | "collapsed" => Self::Folded,
            "svg" => Self::Flamegraph,
            "pb" | "pprof" | "prof" => Self::Pprof,
            "html" | "htm" => Self::Html,
            "prom" => Self::Prometheus,
            _ => return None,
        })
    }

    pub fn has_one_view(self) -> bool {
        matches!(self, Self::Folded | Self::Flamegraph | Self::Pprof)
    }

    /// Whether reports can follow one another in one file.
    pub fn is_sequence(self) -> bool {
        matches!(self, Self::Text | Self::Json)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    /// Most bytes first
    Size,
    /// Most allocations first
    Count,
    /// Fastest growth first
    Growth,
}

/// What a site is measured in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Weight {
    /// Bytes still outstanding
    #[default]
    Live,
    /// All bytes that were allocated, freed or not
    Allocated,
    /// The number of outstanding allocations
    #[value(alias = "live-count")]
    Count,
    /// The number of all allocations
    AllocatedCount,
}

/// Some allocations, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub count: u64,
}

impl Weight {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Live | Self::Count)
    }

    pub fn is_count(self) -> bool {
        matches!(self, Self::Count | Self::AllocatedCount)
    }

    pub fn of(self, site: &Site) -> u64 {
        let amount = self.amount(site);
        if self.is_count() { amount.count } else { amount.bytes }
    }

    pub fn change(self, site: &Site) -> Option<i64> {
        match self {
            Self::Live => site.delta_bytes,
            Self::Count => site.judgement.delta_count,
            Self::Allocated | Self::AllocatedCount => None,
        }
    }

    /// Where all that a site allocated is unknown, what it still holds is the best lower bound.
    pub fn amount(self, site: &Site) -> Amount {
        if self.is_live() {
            return Amount { bytes: site.bytes, count: site.count };
        }
        Amount {
            bytes: site.allocated_bytes.unwrap_or(site.bytes),
            count: site.allocated_count.unwrap_or(site.count),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The most sites to show of each view. Each format has its own default.
    pub top: Option<usize>,
    /// Without one, the snapshot's order stands: most suspect first.
    pub sort: Option<Sort>,
    pub weight: Weight,
    /// Leave the other views out.
    pub view: Option<ViewKind>,
    /// Text lists the sites' totals as they are: no single blocks, and no young ones hidden.
    pub combined_only: bool,
    pub sizes: bool,
    pub colour: bool,
    /// The width of the terminal, if text goes to one.
    pub columns: Option<usize>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extension_implies_a_format() {
        let implied = |path: &str| Format::implied_by(Path::new(path));
        assert_eq!(implied("a.b/leak.JSON"), Some(Format::Json));
        assert_eq!(implied("leak.json.gz"), Some(Format::Json));
        assert_eq!(["json", "leak.gz", "a.json/leak", "/"].map(implied), [None; 4]);
    }
}
