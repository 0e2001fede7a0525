//! Programs whose leaks are known by construction. Time runs from 0 to 1 over the observation.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use fastrand::Rng;

use super::heap::{Block, Heap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Habit {
    SteadyLeak,
    RandomLeak,
    LeakUnderLoad,
    LateLeak,
    LeakAfterWarmUp,
    LeakAmongRequests,
    LeakAmongBatches,
    LeakInCache,
    DoublingBuffer,
    FifoCache,
    RandomCache,
    Requests,
    StartUp,
    FillsAndLevels,
    Saturates,
    Batches,
    WanderingPool,
}

use Habit::*;

pub const LEAKS: [Habit; 9] = [
    SteadyLeak,
    RandomLeak,
    LeakUnderLoad,
    LateLeak,
    LeakAfterWarmUp,
    LeakAmongRequests,
    LeakAmongBatches,
    LeakInCache,
    DoublingBuffer,
];
pub const BOUNDED: [Habit; 8] =
    [FifoCache, RandomCache, Requests, StartUp, FillsAndLevels, Saturates, Batches, WanderingPool];

pub struct Site {
    pub habit: Habit,
    sizes: RangeInclusive<u64>,
    /// The blocks that it will free.
    held: VecDeque<Block>,
    /// How many blocks it leaks, or replaces, over the observation, and how many it holds.
    flow: f64,
    capacity: f64,
    period: f64,
    phase: f64,
    /// Fractions of a block, carried from step to step.
    owed_leaks: f64,
    owed_swaps: f64,
    buffer: u64,
}

pub struct Workload {
    pub sites: Vec<Site>,
    pub heap: Heap,
    rng: Rng,
    time: f64,
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

/// Takes the whole blocks out of what is owed.
fn due(owed: &mut f64, more: f64) -> usize {
    *owed += more;
    let whole = owed.floor();
    *owed -= whole;
    whole as usize
}

fn poisson(rng: &mut Rng, mean: f64) -> usize {
    let mut left = mean;
    std::iter::from_fn(|| {
        left += (1.0 - rng.f64()).ln();
        (left > 0.0).then_some(())
    })
    .count()
}

impl Workload {
    /// Sizes are sampled at random, so now and then two sites share a size class.
    pub fn new(seed: u64, habits: impl IntoIterator<Item = Habit>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sites = habits.into_iter().map(|habit| {
            let size = between(&mut rng, 32.0, 60_000.0) as u64;
            let spread = if rng.u8(..3) == 0 { size / 2 } else { 0 };
            Site {
                habit,
                sizes: size..=size + spread,
                held: VecDeque::new(),
                flow: between(&mut rng, 60.0, 1000.0),
                capacity: between(&mut rng, 50.0, 2000.0),
                period: between(&mut rng, 0.04, 0.25),
                phase: rng.f64(),
                owed_leaks: 0.0,
                owed_swaps: 0.0,
                buffer: 0,
            }
        });
        let mut workload = Self { sites: sites.collect(), heap: Heap::default(), rng, time: -0.1 };
        workload.run_until(0.0);
        workload
    }

    pub fn run_until(&mut self, time: f64) {
        for (number, site) in self.sites.iter_mut().enumerate() {
            site.step(number, time, time - self.time, &mut self.heap, &mut self.rng);
        }
        self.time = time;
    }
}

impl Site {
    fn step(&mut self, number: usize, time: f64, step: f64, heap: &mut Heap, rng: &mut Rng) {
        let cycle = (time / self.period + self.phase).rem_euclid(1.0);
        let (flow, started) = (self.flow * step, time.max(0.0));
        let leaks = match self.habit {
            SteadyLeak | LeakAfterWarmUp | LeakAmongBatches => due(&mut self.owed_leaks, flow),
            RandomLeak | LeakAmongRequests | LeakInCache => poisson(rng, flow),
            LeakUnderLoad => poisson(rng, self.flow * (self.load(time) - self.load(time - step))),
            LateLeak if time > 0.3 + 0.3 * self.phase => poisson(rng, flow),
            _ => 0,
        };
        for _ in 0..leaks {
            heap.allocate(number, rng.u64(self.sizes.clone()));
        }

        let held = self.held.len() as f64;
        let wanted = match self.habit {
            FifoCache | RandomCache | LeakInCache => self.capacity,
            Requests | LeakAmongRequests => poisson(rng, self.capacity / 100.0) as f64,
            StartUp if time > self.period => self.capacity,
            FillsAndLevels | LeakAfterWarmUp => {
                self.capacity * (started / (2.0 * self.period)).min(1.0)
            }
            Saturates => self.capacity * (1.0 - (-started * 3.0 / self.period).exp()),
            Batches => self.capacity / 4.0 * cycle,
            LeakAmongBatches => self.flow * cycle,
            WanderingPool if held == 0.0 => self.capacity / 4.0,
            WanderingPool => {
                let pull = (self.capacity / 4.0 - held) * (step / self.period).min(1.0);
                held + pull + poisson(rng, flow) as f64 - poisson(rng, flow) as f64
            }
            DoublingBuffer => return self.double(number, started, heap),
            _ => 0.0,
        };
        let swaps = match self.habit {
            FifoCache | RandomCache | LeakInCache | FillsAndLevels => {
                due(&mut self.owed_swaps, flow * 3.0)
            }
            Requests | LeakAmongRequests => self.held.len(),
            _ => 0,
        };
        let wanted = wanted.round() as usize;
        for _ in 0..(swaps + self.held.len().saturating_sub(wanted)).min(self.held.len()) {
            let victim = if self.habit == RandomCache { rng.usize(..self.held.len()) } else { 0 };
            self.held.swap_remove_front(victim).into_iter().for_each(|block| heap.free(block));
        }
        while self.held.len() < wanted {
            self.held.push_back(heap.allocate(number, rng.u64(self.sizes.clone())));
        }
    }

    /// The load up to `time`, all of which comes in the first fifth of each period.
    fn load(&self, time: f64) -> f64 {
        let cycles = time / self.period + self.phase;
        (cycles.floor() + (cycles.rem_euclid(1.0) * 5.0).min(1.0)) * self.period
    }

    fn double(&mut self, number: usize, time: f64, heap: &mut Heap) {
        let needed = ((time * self.flow * 1000.0) as u64).next_power_of_two();
        if needed > self.buffer && time > 0.0 {
            self.held.pop_front().into_iter().for_each(|block| heap.free(block));
            self.held.push_back(heap.allocate(number, needed));
            self.buffer = needed;
        }
    }
}
