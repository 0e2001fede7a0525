//! The moments and the processes that tracing missed, for the report to own up to.

use memleak_common::event::Change;
use memleak_report::units;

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
    pub failure: Option<String>,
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
        self.failure = Some(format!("Process {pid} is not fully traced: {error:#}."));
    }

    /// Whether the free of a recorded block may have gone unseen.
    pub fn missed_frees(&self) -> bool {
        self.silences.count > 0 || self.failure.is_some()
    }

    /// `unmapped_walks` is how many stacks ran into code that was not yet described.
    pub fn notes(&self, unmapped_walks: u64) -> Vec<String> {
        let cut = format!(
            "stacks through the new code were cut short ({} in all)",
            units::count(unmapped_walks)
        );
        let gaps = [
            (self.forks, "a fork", "the child's heap calls were not seen"),
            (self.execs, "an exec", "the new program's heap calls were not seen"),
            (self.remappings, "a dlopen or other change of code", &cut),
            (
                self.silences,
                "the exit of a thread",
                "heap calls were not seen, so some freed blocks may still be listed",
            ),
        ];
        let notes =
            gaps.into_iter().filter(|(gap, ..)| gap.count > 0).map(|(gap, after, effect)| {
                let times = if gap.count == 1 {
                    "once".into()
                } else {
                    format!("{} times", units::count(gap.count))
                };
                let longest = units::seconds((gap.longest_nanos as f64 / 1e9).max(1e-3));
                format!(
                    "There was a gap of up to {longest} after {after} ({times}), in which {effect}."
                )
            });
        let children = (self.untraced_children > 0).then(|| {
            let count = units::count(self.untraced_children);
            format!("The target has had child processes that are not traced ({count}); -f (--follow) includes them.")
        });
        let late = self.late_allocator.then(|| {
            "An allocator turned up after the attach, so its heap is traced from then on, in place \
             of mappings and page faults; --mode all traces both."
                .into()
        });
        notes.chain(children).chain(late).chain(self.failure.clone()).collect()
    }
}
