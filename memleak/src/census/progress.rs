//! Shows a count's progress on a terminal, once it is slow enough to wonder.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::{ProgressDrawTarget, ProgressFinish, ProgressStyle};
use memleak_process::heap::{Phase, Progress};

const QUIET: Duration = Duration::from_millis(300);

pub struct ProgressBar {
    bar: indicatif::ProgressBar,
    shown_from: std::cell::Cell<Option<Instant>>,
}

impl Default for ProgressBar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {binary_bytes}");
        let bar = indicatif::ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        let bar = bar.with_style(style.expect("the template is valid"));
        Self { bar, shown_from: Some(Instant::now() + QUIET).into() }
    }
}

impl ProgressBar {
    pub fn show(&self, pid: u32, Progress { phase, done, total }: Progress) -> ControlFlow<()> {
        let step = match phase {
            Phase::Counting => "counting blocks",
            Phase::FollowingPointers => "following pointers",
            Phase::Confirming => "looking again",
            Phase::GroupingLostBlocks => "grouping lost blocks",
        };
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.bar.set_message(format!("Process {pid}: {step}"));
        if self.shown_from.get().is_some_and(|time| time <= Instant::now()) {
            self.shown_from.set(None);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        ControlFlow::Continue(())
    }
}
