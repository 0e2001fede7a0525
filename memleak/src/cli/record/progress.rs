//! The time until the next snapshot, shown on a terminal only.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use memleak_report::units;

use crate::session::Wake;

const REDRAW: Duration = Duration::from_millis(250);

/// Calls `wait` until something happens or `deadline` has come.
pub fn show_while(deadline: Instant, mut wait: impl FnMut(Instant) -> Wake) -> Wake {
    let start = Instant::now();
    let bar = ProgressBar::new(deadline.saturating_duration_since(start).as_millis() as u64);
    if bar.is_hidden() {
        return wait(deadline);
    }
    if let Ok(style) = ProgressStyle::with_template("Recording [{bar:30}] {msg}") {
        bar.set_style(style.progress_chars("=> "));
    }
    let wake = loop {
        let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
        bar.set_message(format!("snapshot in {}", units::seconds(left.max(1.0))));
        bar.set_position(start.elapsed().as_millis() as u64);
        let wake = wait(deadline.min(Instant::now() + REDRAW));
        if wake != Wake::Deadline || Instant::now() >= deadline {
            break wake;
        }
    };
    bar.finish_and_clear();
    wake
}
