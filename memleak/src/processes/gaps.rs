//! The moments and the processes that tracing missed, for the report to own up to.

use memleak_common::event::Change;
use memleak_report::model::{GapCause, TraceDiagnostic};

#[derive(Clone, Copy, Default)]
struct Gap {
    count: u64,
    longest_nanos: u64,
}

#[derive(Default)]
pub struct Gaps {
    forks: Gap,
    execs: Gap,
    remappings: Gap,
    /// The thread that perf-event probes were attached by exited.
    silences: Gap,
    /// Children of the target that are not traced, those from before the attach included.
    pub untraced_children: u64,
    /// The latest process that could not be probed, and why.
    pub failure: Option<TraceDiagnostic>,
    /// No allocator was found at the attach, and one has been since.
    pub late_allocator: bool,
}

impl Gaps {
    pub fn add(&mut self, after: Change, nanos: u64) {
        let gap = match after {
            Change::Forked => &mut self.forks,
            Change::Execed => &mut self.execs,
            Change::Remapped | Change::UnknownCode => &mut self.remappings,
            Change::AnchorExited | Change::Exited => &mut self.silences,
        };
        *gap = Gap { count: gap.count + 1, longest_nanos: gap.longest_nanos.max(nanos) };
    }

    pub fn fail(&mut self, pid: u32, error: &anyhow::Error) {
        self.failure = Some(TraceDiagnostic::NotFullyTraced { pid, reason: format!("{error:#}") });
    }

    /// Whether the free of a recorded block may have gone unseen.
    pub fn missed_frees(&self) -> bool {
        self.silences.count > 0 || self.failure.is_some()
    }

    /// `unmapped_walks` is how many stacks ran into code that was not yet described.
    pub fn diagnostics(&self, unmapped_walks: u64) -> Vec<TraceDiagnostic> {
        let gaps = [
            (self.forks, GapCause::Fork),
            (self.execs, GapCause::Exec),
            (self.remappings, GapCause::NewCode { stacks_cut: unmapped_walks }),
            (self.silences, GapCause::ThreadExit),
        ];
        let gaps = gaps.into_iter().filter(|(gap, _)| gap.count > 0).map(|(gap, after)| {
            let longest_seconds = (gap.longest_nanos as f64 / 1e9).max(1e-3);
            TraceDiagnostic::Gap { after, times: gap.count, longest_seconds }
        });
        let children = Some(self.untraced_children).filter(|&children| children > 0);
        gaps.chain(children.map(TraceDiagnostic::UntracedChildren))
            .chain(self.late_allocator.then_some(TraceDiagnostic::LateAllocator))
            .chain(self.failure.clone())
            .collect()
    }
}
