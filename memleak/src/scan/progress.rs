//! Counts what the scan reads, and shows it on a terminal once the scan is slow enough to wonder.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const QUIET: Duration = Duration::from_millis(300);

pub struct Progress {
    bar: ProgressBar,
    pub started: Instant,
    shown: Cell<bool>,
    bytes_read: Cell<u64>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {binary_bytes}");
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        let bar = bar.with_style(style.expect("the template is valid"));
        Self { bar, started: Instant::now(), shown: Cell::new(false), bytes_read: Cell::new(0) }
    }

    pub fn begin(&self, pid: u32, step: &str, bytes: u64) {
        self.bar.set_message(format!("Process {pid}: {step}"));
        self.bar.set_length(bytes);
        self.bar.set_position(0);
    }

    pub fn advance(&self, bytes: u64) {
        self.bytes_read.set(self.bytes_read.get() + bytes);
        self.bar.inc(bytes);
        if !self.shown.get() && self.started.elapsed() > QUIET {
            self.shown.set(true);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.get()
    }
}
