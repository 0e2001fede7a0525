//! Chooses the [`Landmark`]: a return address from a stack that allocates, the likeliest leak's if
//! that will do. A wrong address does no harm, as the processor only compares it.

use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::Result;
use memleak_common::stack::{Frame, ModuleId};
use memleak_process::procfs::process;
use memleak_process::sync::lock;
use memleak_report::analysis::Level;
use memleak_report::analysis::estimate::{Exposure, ratio};
use rustc_hash::FxHashSet;

use super::costs;
use super::landmark::{Flaw, Landmark};
use crate::session::Tracer;

/// The share of the target's time that counting a site's passes may be expected to take.
const DEAREST_EXPECTED: f64 = 0.15;
/// Bursts must record a site at least this often in a second.
const RAREST: f64 = 0.3;

/// What is known of the sites, and the totals that they are measured against.
pub struct Survey<'a> {
    /// Each with its frames, innermost first.
    pub sites: Vec<(&'a [Frame], &'a Level)>,
    pub coverage: f64,
    pub exposure: Exposure,
}

#[derive(Default)]
pub struct Scout {
    price: Option<f64>,
    /// This machine cannot count passes.
    failed: bool,
    current: Option<(Frame, Arc<Landmark>)>,
    useless: FxHashSet<Frame>,
    /// The places that were found to be passed by the clock.
    pub timers: Vec<Frame>,
}

impl Scout {
    /// The best landmark as things stand.
    pub fn find(&mut self, tracer: &Tracer, survey: Option<Survey>) -> Option<Arc<Landmark>> {
        let Some(survey) = survey else {
            // The load has changed, and what is too busy with it.
            (self.current, self.useless) = Default::default();
            return None;
        };
        if !self.failed
            && let Err(error) = self.update(tracer, &survey)
        {
            log::debug!("the target's pace cannot be counted: {error:#}");
            (self.failed, self.current) = (true, None);
        }
        self.current.as_ref().map(|(_, landmark)| landmark.clone())
    }

    fn update(&mut self, tracer: &Tracer, survey: &Survey) -> Result<()> {
        let price = match self.price {
            Some(price) => price,
            None => *self.price.insert(costs::of_pass()?),
        };
        if let Some((frame, landmark)) = &self.current
            && let Some(flaw) = landmark.flaw()
        {
            self.useless.insert(*frame);
            if flaw == Flaw::FollowsTheClock && !self.timers.contains(frame) {
                self.timers.push(*frame);
            }
            self.current = None;
        }
        if let Some(frame) = choose(survey, price, &self.useless, &self.timers)
            && self.current.as_ref().is_none_or(|(current, _)| *current != frame)
        {
            log::debug!("counting the passes of {frame:x?}");
            let landmark = Landmark::open(places(tracer, frame).into_iter(), price)?;
            self.current = Some((frame, Arc::new(landmark)));
        }
        Ok(())
    }
}

fn choose(
    survey: &Survey,
    price: f64,
    useless: &FxHashSet<Frame>,
    timers: &[Frame],
) -> Option<Frame> {
    let Exposure { blind_seconds, blind_cpu, pace, clock_pace, .. } = survey.exposure;
    let (busy, mut others): (Vec<_>, Vec<_>) = survey.sites.iter().partition(|(_, level)| {
        // A suspect is worth a try if it may be a timer, and only seem busy.
        let doubt = if level.net_bytes.value > 0.0 { ratio(clock_pace, pace.value) } else { 1.0 };
        doubt * price * ratio(level.allocated_count, blind_cpu) > DEAREST_EXPECTED
    });
    // Such as those in a wrapper of malloc, which a rare site shares with the busy ones.
    let busy: FxHashSet<Frame> = busy.iter().flat_map(|&&(frames, _)| frames).copied().collect();
    others.retain(|&&(frames, level)| {
        level.allocated_count * survey.coverage >= RAREST * blind_seconds
            && !frames.iter().any(|frame| timers.contains(frame))
    });
    others.sort_by(|(_, a), (_, b)| {
        let by_growth = b.net_bytes.value.total_cmp(&a.net_bytes.value);
        by_growth.then(b.allocated_count.total_cmp(&a.allocated_count))
    });
    others.iter().flat_map(|&&(frames, _)| frames).copied().find(|frame| {
        frame.module() != ModuleId::UNKNOWN && !busy.contains(frame) && !useless.contains(frame)
    })
}

/// Every traced thread, with the address that `frame` returns to in its process.
fn places(tracer: &Tracer, frame: Frame) -> Vec<(NonZeroU32, u64)> {
    let addresses: Vec<_> = lock(&tracer.manager)
        .running()
        .filter_map(|traced| {
            Some((traced.pid, traced.described.layout.as_ref()?.address_of(frame)?))
        })
        .collect();
    // A frame names the last byte of its call.
    let threads = |(pid, address): (u32, u64)| {
        process::threads(pid).into_iter().flatten().map(move |tid| (tid, address + 1))
    };
    addresses.into_iter().flat_map(threads).collect()
}

#[cfg(test)]
mod tests {
    use memleak_report::analysis::Estimate;

    use super::*;

    #[test]
    fn the_likeliest_leak_is_chosen_at_its_first_frame_that_is_rare() {
        let frame = |offset| Frame::new(ModuleId(1), offset);
        let [wrapper, churn, leak, caller, timer, rare, steady, maybe_timer, session, main] =
            std::array::from_fn(|n| frame(n as u64));
        let level = |allocated_count, net| Level {
            allocated_count,
            net_bytes: Estimate::exact(net),
            ..Level::default()
        };
        let sites = [
            (vec![wrapper, churn, main], level(2e7, 9e6)),
            (vec![wrapper, rare, main], level(500.0, 8e6)),
            (vec![wrapper, timer, main], level(2e4, 7e6)),
            (vec![wrapper, steady, main], level(1e5, 0.0)),
            (vec![wrapper, maybe_timer, main], level(1e6, 1e6)),
            (vec![wrapper, session, main], level(1e6, 0.0)),
            (vec![wrapper, leak, caller, main], level(2e4, 2e6)),
        ];
        let sites = sites.iter().map(|(frames, level)| (&frames[..], level)).collect();
        let exposure = Exposure {
            blind_seconds: 10.0,
            blind_cpu: 10.0,
            pace: Estimate::exact(4e6),
            clock_pace: 2e5,
            ..Exposure::default()
        };
        let survey = Survey { sites, coverage: 1e-3, exposure };
        let mut useless = FxHashSet::default();
        let chosen = std::iter::from_fn(|| {
            choose(&survey, 5e-6, &useless, &[timer]).inspect(|&frame| _ = useless.insert(frame))
        });
        assert_eq!(chosen.collect::<Vec<_>>(), [leak, caller, maybe_timer, steady]);
    }
}
