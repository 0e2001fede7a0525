//! The flags that say where debug files are.

use std::path::PathBuf;

use anyhow::Result;
use memleak_process::symbols::{DebugSources, Namer};
use memleak_report::model::Snapshot;

use super::saved::warn;

#[derive(clap::Args)]
#[command(next_help_heading = "Names for stripped programs")]
pub struct DebugArgs {
    /// Use the debug files and unstripped binaries under DIR, matched by build id whatever their names
    #[arg(long, value_name = "DIR", global = true)]
    debug_dir: Vec<PathBuf>,
    /// Also fetch debug files from the servers in DEBUGINFOD_URLS
    #[arg(long, global = true)]
    debuginfod: bool,
}

impl DebugArgs {
    pub fn install(&self) -> Result<()> {
        if self.debuginfod || !self.debug_dir.is_empty() {
            DebugSources::open(&self.debug_dir, self.debuginfod, |message| warn(message))?
                .install();
        }
        Ok(())
    }
}

/// Gives saved snapshots the names that the flags lead to.
pub fn name<'a>(snapshots: impl IntoIterator<Item = &'a mut Snapshot>) {
    if let Some(mut namer) = DebugSources::installed().map(Namer::new) {
        snapshots.into_iter().for_each(|snapshot| namer.name(snapshot));
    }
}
