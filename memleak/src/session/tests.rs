//! A session over a made-up target.

use memleak_report::analysis::FootprintHistory;
use memleak_report::model::{TargetVerdict, Usage};

use super::*;

/// Its footprint gains so many bytes a second, and half a minute passes at each look.
struct Steady {
    bytes_per_second: u64,
    seconds: u64,
}

impl Observer for Steady {
    fn attached_line(&self, name: &str) -> String {
        name.into()
    }

    fn running(&self) -> Vec<u32> {
        Vec::new()
    }

    fn is_gone(&self) -> bool {
        self.seconds >= 60
    }

    fn observe(&mut self) -> Result<Observation> {
        self.seconds += 30;
        let mut history = FootprintHistory::of_ticks();
        (0..=self.seconds)
            .for_each(|at| history.push(at as f64, (at * self.bytes_per_second) as f64));
        let usage = |at| Usage {
            anonymous_bytes: (64 << 20) + at * self.bytes_per_second,
            ..Usage::default()
        };
        Ok(Observation {
            seconds: self.seconds as f64,
            usage: Some([0, self.seconds].map(usage)),
            footprint: history.judge(),
            ..Observation::default()
        })
    }
}

fn session(bytes_per_second: u64) -> Session {
    Session::over(Box::new(Steady { bytes_per_second, seconds: 0 }), "api".into())
}

#[test]
fn its_snapshots_are_one_run_until_the_target_is_gone() {
    let mut session = session(0);
    let first = session.snapshot().unwrap();
    assert_eq!(session.wait(Instant::now()), Wake::Deadline);
    let second = session.snapshot().unwrap();
    assert_eq!(session.wait(Instant::now()), Wake::TargetGone);
    assert_eq!((&first.run_id, first.window.start), (&second.run_id, second.window.start));
    assert_eq!([first.window.seconds, second.window.seconds], [30.0, 60.0]);
}

#[test]
fn the_kernels_figures_alone_show_growth_but_clear_nothing() {
    let verdict = |rate| session(rate).snapshot().unwrap().assessment.unwrap().verdict;
    assert_eq!([verdict(1 << 20), verdict(0)], [TargetVerdict::Growing, TargetVerdict::Undecided]);
}
