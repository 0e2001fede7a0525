//! When the mapping hooks come on unasked: while the census sees mappings grow, until a site is known.
//!
//! A burst is one unbroken trace, since a mapping's site is only known to leak if its `munmap` would
//! have been seen. What it found is kept for as long as the mappings go on growing.

/// The share of a core that the hooks may take on average, and the seconds of it that they may borrow.
const SHARE: f64 = 0.01;
const ADVANCE: f64 = 10.0;
/// The first burst lasts at most this long, and each further one twice as long as the one before.
const FIRST_SECONDS: f64 = 20.0;
/// Where the hooks slow every system call on the host, the rest is this many times the burst.
const REST: f64 = 9.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Wait,
    Begin,
    End,
}

/// What a tick knows.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// Since the attach.
    pub seconds: f64,
    /// The CPU seconds that the hooks have taken in all.
    pub cpu: f64,
    pub mappings_grow: bool,
    pub site_grows: bool,
    pub slows_all_calls: bool,
}

#[derive(Default)]
pub struct MappingBursts {
    /// When the present or last one began, and the CPU seconds until then.
    began: Option<(f64, f64)>,
    ended: Option<f64>,
    next: f64,
    doublings: i32,
}

impl MappingBursts {
    /// When the burst that the figures are of began, and how long it has lasted by `seconds`.
    pub fn window(&self, seconds: f64) -> Option<(f64, f64)> {
        self.began.map(|(began, _)| (began, self.ended.unwrap_or(seconds) - began))
    }

    pub fn step(&mut self, facts: Facts) -> Step {
        match (self.began, self.ended) {
            (Some((began, cpu_before)), None) => {
                let (lasted, cpu) = (facts.seconds - began, facts.cpu - cpu_before);
                let is_long = lasted >= FIRST_SECONDS * 2f64.powi(self.doublings);
                let is_dear = cpu > SHARE * (lasted + ADVANCE);
                if !(facts.site_grows
                    || is_dear
                    || is_long && (facts.slows_all_calls || !facts.mappings_grow))
                {
                    return Step::Wait;
                }
                let rest = if facts.slows_all_calls { REST * lasted } else { 0.0 };
                (self.ended, self.next) =
                    (Some(facts.seconds), facts.seconds + rest.max(cpu / SHARE));
                self.doublings += i32::from(!facts.site_grows);
                Step::End
            }
            // The last burst's figures are out of date.
            (Some(_), Some(_)) if !facts.mappings_grow => {
                (self.began, self.ended) = (None, None);
                Step::Wait
            }
            _ if facts.mappings_grow && !facts.site_grows && facts.seconds >= self.next => {
                (self.began, self.ended) = (Some((facts.seconds, facts.cpu)), None);
                Step::Begin
            }
            _ => Step::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares of an hour's time and of a core that the hooks take, if no site is ever found.
    fn shares(cost: f64, slows_all_calls: bool) -> (f64, f64) {
        let (mut bursts, mut on, mut time) = (MappingBursts::default(), false, 0.0);
        for seconds in (0..3600).map(f64::from) {
            time += f64::from(on);
            let cpu = cost * time;
            match bursts.step(Facts {
                seconds,
                cpu,
                mappings_grow: true,
                site_grows: false,
                slows_all_calls,
            }) {
                Step::Wait => {}
                step => on = step == Step::Begin,
            }
        }
        (time / 3600.0, cost * time / 3600.0)
    }

    #[test]
    fn cheap_hooks_stay_on_and_others_rest() {
        assert!(shares(0.001, false).0 > 0.99);
        assert!((0.05..0.2).contains(&shares(0.001, true).0));
        assert!((0.005..0.011).contains(&shares(0.2, false).1));
    }

    #[test]
    fn a_site_that_is_found_is_kept_until_the_growth_ends() {
        let mut bursts = MappingBursts::default();
        let ticks = [(false, false), (true, false), (true, true), (true, true), (false, true)];
        let steps = ticks.map(|(mappings_grow, site_grows)| {
            bursts.step(Facts { mappings_grow, site_grows, ..Facts::default() })
        });
        assert_eq!(steps, [Step::Wait, Step::Begin, Step::End, Step::Wait, Step::Wait]);
        assert_eq!(bursts.window(0.0), None);
    }
}
