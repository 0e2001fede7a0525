//! What the probes cost children that are not traced.
//!
//! A forked child inherits the breakpoints. It traps at each, but no program runs, so nothing counts
//! its hits. Their cost is the CPU time that a child takes with the probes in, less that without.

use memleak_report::analysis::estimate::ratio;

/// So many children are too few to matter or to measure: at once, and each second.
const AT_ONCE: f64 = 300.0;
const PER_SECOND: f64 = 20.0;
/// The most that a child is taken to pay, in seconds.
const MAX_COST: f64 = 0.002;
/// What the parent pays for a fork even with the probes out, in seconds. It wakes memleak, and
/// copies the page tables of code that has had a breakpoint, since that has become private memory.
const PARENTS_COST: f64 = 25e-6;

pub struct Forks {
    spare: f64,
    /// The children that were measured and their CPU seconds: with the probes out, and in.
    measured: [(f64, f64); 2],
    /// The children that have been charged for.
    charged: f64,
    /// Every fork, with the probes in or out.
    all: f64,
}

impl Default for Forks {
    fn default() -> Self {
        Self { spare: AT_ONCE, measured: Default::default(), charged: 0.0, all: 0.0 }
    }
}

impl Forks {
    /// Whether the target forks often enough to matter.
    pub fn are_many(&self) -> bool {
        self.spare < AT_ONCE / 2.0
    }

    /// The cost of `forks` in a span of `seconds`, in which the children that ended took `cpu`.
    pub fn charge(&mut self, seconds: f64, forks: f64, cpu: f64, are_probes_in: bool) -> f64 {
        if self.are_many() {
            let (children, their_cpu) = &mut self.measured[usize::from(are_probes_in)];
            (*children, *their_cpu) = (*children + forks, *their_cpu + cpu);
        }
        let spare = (self.spare + PER_SECOND * seconds).min(AT_ONCE) - forks;
        self.spare = spare.max(0.0);
        let charged = if are_probes_in { (-spare).max(0.0) } else { 0.0 };
        (self.charged, self.all) = (self.charged + charged, self.all + forks);
        charged * self.cost_of_one()
    }

    /// All that has been charged, as it is best known now, and what no rest would have spared.
    pub fn total(&self) -> f64 {
        self.charged * self.cost_of_one() + self.all * PARENTS_COST
    }

    /// Until children have been measured without the probes, all of their time is put down to those.
    fn cost_of_one(&self) -> f64 {
        let [without, with] = self.measured;
        let usual = if without.0 >= AT_ONCE { without.1 / without.0 } else { 0.0 };
        (ratio(with.1, with.0) - usual).clamp(0.0, MAX_COST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_are_charged_what_the_probes_add_once_they_are_many() {
        let mut forks = Forks::default();
        assert_eq!(forks.charge(1.0, 100.0, 5.0, true), 0.0);
        for _ in 0..10 {
            forks.charge(1.0, 320.0, 320.0 * 500e-6, true);
            assert_eq!(forks.charge(1.0, 320.0, 320.0 * 400e-6, false), 0.0);
        }
        assert!((forks.charge(1.0, 320.0, 320.0 * 500e-6, true) - 0.03).abs() < 1e-9);
    }

    #[test]
    fn forks_with_the_probes_out_are_stated_but_delay_no_burst() {
        let mut forks = Forks::default();
        assert_eq!(forks.charge(1.0, 400.0, 0.2, false), 0.0);
        assert!((forks.total() - 0.01).abs() < 1e-9);
    }
}
