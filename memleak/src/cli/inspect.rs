//! The flags that look into the target's memory.

use std::time::Duration;

use anyhow::{Result, ensure};
use memleak_common::stack::View;
use memleak_report::analysis::assess;
use memleak_report::model::Snapshot;
use memleak_report::units;

use crate::census;
use crate::session::{Plan, Session};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Looking into the target's memory")]
pub struct InspectArgs {
    /// Search for pointers to the surviving blocks: which are lost, and what holds the others
    #[arg(long)]
    scan: bool,
    /// Scan with the target held still, for at most LIMIT at a time [default: 2s]
    #[arg(
        long,
        value_name = "LIMIT",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "2s",
        value_parser = units::parse_positive_duration
    )]
    pause: Option<Duration>,
    /// Include the first bytes of a few surviving blocks; they may hold secrets
    #[arg(long)]
    peek: bool,
}

impl InspectArgs {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        ensure!(
            plan.settings.wants(View::Heap) || !(self.scans() || self.peek),
            "--scan, --pause and --peek look at a process's heap blocks; trace one with --mode heap"
        );
        Ok(())
    }

    /// Adds what was asked for to the snapshot that `session` has just given. What fails is a note.
    pub fn apply(&self, session: &Session, snapshot: &mut Snapshot) -> Result<()> {
        if !(self.scans() || self.peek) {
            return Ok(());
        }
        let traced = session.trace().map(|trace| trace.traced_blocks(snapshot));
        let mut processes = traced.transpose()?.unwrap_or_default();
        if self.scans() {
            census::scan(&processes, self.pause, snapshot);
            assess(snapshot, 0.0);
        }
        if self.peek {
            census::peek_at_sites(&mut processes, snapshot);
            session.peek_at_groups(snapshot);
        }
        Ok(())
    }

    fn scans(&self) -> bool {
        self.scan || self.pause.is_some()
    }
}
