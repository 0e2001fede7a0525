//! Decides what the probes do next, so that they keep to the budget. It reads no clock and makes no
//! call: it is told of each [`Span`] and answers with a [`Phase`].
//!
//! The budget is an account. Time pays into it and every hit draws on it. While it is in credit the
//! probes stay in; once it is overdrawn they come out, and go back in for a burst when it can pay.

use memleak_report::analysis::estimate::ratio;

use super::span::Span;

/// The share of the budget that is paid in. The rest is for what the costs leave out: a real server
/// also pays for the caches that the probes displace, which can be nearly half as much again.
const REFILL_SHARE: f64 = 0.65;
/// Bursts spend this share of that while there is no leak to look for, or a spike to make up for.
const IDLE_SHARE: f64 = 0.3;
/// Every call is traced again only if that needs at most this share of what is paid in.
const FITS: f64 = 0.8;
/// How many allocations, and as many frees, a calm target may make at once and still be exact.
const SPIKE_CALLS: f64 = 60_000.0;

// Seconds.
const WATCH: f64 = 0.02;
const SLICE: f64 = 0.002;
const MAX_BURST: f64 = 0.1;
const MAX_FREES_ONLY: f64 = 0.02;
const MAX_WAIT: f64 = 0.1;
/// A load that has drawn on [`SPIKE_CALLS`] for this long is no spike.
const MAX_SPIKE: f64 = 5.0;
/// Lets a reading of the counters fall between continuous tracing and the first burst.
const FIRST_REST: f64 = 1.1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// The probes stay in.
    #[default]
    Trace,
    /// They are in for a moment.
    Burst,
    /// Only frees are watched, for the sake of the blocks that were in use as tracing stopped.
    FreesOnly,
    /// The busy probes are out.
    Detached,
}

#[derive(Default)]
pub struct Policy {
    /// Whether there is a leak to look for.
    pub is_hunting: bool,
    budget: f64,
    phase: Phase,
    /// The CPU seconds that may be spent now.
    tokens: f64,
    /// What is left of [`SPIKE_CALLS`]; `None` until the target has been seen once.
    spare_calls: Option<f64>,
    /// For how long they have been drawn on, since they were last all there.
    spike_seconds: f64,
    /// The CPU seconds that they have cost, and that have not been saved since.
    spike_debt: f64,
    /// The last half second of tracing, and the last few of everything.
    traced: Span,
    lately: Span,
    /// The current phase so far.
    current: Span,
    /// The moving of probes since the last burst began, and what it usually costs.
    switching: Span,
    switch_cost: f64,
    rest: Rest,
    /// For how long every burst has found a load that could be traced without a break.
    calm: Option<f64>,
    /// How much calm it takes to step up. It doubles with each relapse.
    backoff: f64,
    random: fastrand::Rng,
}

/// What must hold before the next burst.
#[derive(Clone, Copy, Default)]
struct Rest {
    tokens: f64,
    seconds: f64,
}

impl Policy {
    pub fn new(budget: f64, seed: u64) -> Self {
        Self { budget, backoff: 1.0, random: fastrand::Rng::with_seed(seed), ..Self::default() }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The CPU seconds that the probes took in each second, when they were last fully on.
    pub fn tracing_rate(&self) -> f64 {
        ratio(self.traced.cost, self.traced.seconds)
    }

    /// The seconds until the policy wants to hear again.
    pub fn wait(&self) -> f64 {
        match self.phase {
            Phase::Trace => WATCH,
            Phase::Burst | Phase::FreesOnly => SLICE,
            Phase::Detached => self.rest_left().clamp(SLICE, MAX_WAIT),
        }
    }

    /// Charges the time that it took to move the probes.
    pub fn switched(&mut self, span: Span) {
        self.account(span);
        self.switching += span;
    }

    /// Takes in a span of the current phase, and moves on if it is time to.
    pub fn observe(&mut self, span: Span) {
        self.account(span);
        self.current += span;
        match self.phase {
            Phase::Trace => self.watch(span),
            Phase::Burst if self.is_over(self.quota(), MAX_BURST) => self.end_burst(),
            Phase::FreesOnly if self.is_over(self.quota() / 2.0, MAX_FREES_ONLY) => {
                self.begin_rest()
            }
            Phase::Detached if self.rest_left() <= SLICE => self.end_rest(),
            Phase::Burst | Phase::FreesOnly | Phase::Detached => {}
        }
    }

    /// The CPU seconds that are paid in each second.
    fn refill_rate(&self) -> f64 {
        REFILL_SHARE * self.budget * self.lately.cores()
    }

    /// The part of that which is spent.
    fn spending_rate(&self) -> f64 {
        let is_idle = self.phase != Phase::Trace && (!self.is_hunting || self.spike_debt > 0.0);
        self.refill_rate() * if is_idle { IDLE_SHARE } else { 1.0 }
    }

    /// What a burst may cost: little, for the target's latency, but enough to be worth the switch.
    fn quota(&self) -> f64 {
        let wanted = (0.4 * self.refill_rate()).max(3.0 * self.switch_cost);
        wanted.clamp(SLICE, 0.05 * self.lately.cores())
    }

    fn account(&mut self, span: Span) {
        self.lately.fade_into(span, 2.0);
        self.tokens += self.spending_rate() * span.seconds - span.cost;
        self.spike_debt -= (self.refill_rate() - self.spending_rate()) * span.seconds;
        if let Some(calm) = &mut self.calm {
            *calm += span.seconds;
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.current = Span::default();
    }

    fn is_over(&self, cost: f64, seconds: f64) -> bool {
        self.current.cost >= cost || self.current.seconds >= seconds
    }

    fn watch(&mut self, span: Span) {
        self.traced.fade_into(span, 0.5);
        self.absorb_spike(span);
        let overdraft = if self.fits(self.traced) { self.quota() } else { 0.0 };
        if self.tokens < -overdraft {
            let relapse = self.current.seconds < 30.0;
            self.backoff = if relapse { (2.0 * self.backoff).min(60.0) } else { 2.0 };
            (self.spare_calls, self.calm) = (Some(0.0), None);
            self.rest.seconds = FIRST_REST;
            self.enter(Phase::FreesOnly);
        }
    }

    /// Pays an overdraft out of the spare calls, and turns unused credit back into them.
    fn absorb_spike(&mut self, span: Span) {
        // A target that is busy from the start gets none: they would be one long stall.
        let calm = span.cost < 4.0 * self.refill_rate() * span.seconds;
        let spare = self.spare_calls.unwrap_or(if calm { SPIKE_CALLS } else { 0.0 });
        let price = ratio(
            self.traced.cost - self.traced.fork_cost,
            self.traced.allocations.max(self.traced.frees),
        );
        let surplus = (self.tokens - self.quota()).max(0.0);
        let paid = (-self.tokens).clamp(0.0, spare * price);
        self.tokens += paid - surplus;
        self.spike_debt = (self.spike_debt + paid - surplus).max(0.0);
        let calls = if price > 0.0 { (surplus - paid) / price } else { SPIKE_CALLS };
        let spare = (spare + calls).clamp(0.0, SPIKE_CALLS);
        self.spike_seconds += if paid > 0.0 { span.seconds } else { 0.0 };
        let is_over = paid > 0.0 && self.spike_seconds > MAX_SPIKE;
        self.spare_calls = Some(if is_over { 0.0 } else { spare });
        if spare == SPIKE_CALLS {
            self.spike_seconds = 0.0;
        }
    }

    /// Whether the load in `span` could be traced without a break.
    fn fits(&self, span: Span) -> bool {
        span.cost <= FITS * self.refill_rate() * span.seconds
    }

    fn end_burst(&mut self) {
        self.traced = self.current;
        self.calm = self.fits(self.current).then(|| self.calm.unwrap_or(0.0));
        self.rest.seconds = 0.0;
        // Most bursts that are aimed at a rare size record nothing, and have no free to wait for.
        if self.current.walks > 0.0 { self.enter(Phase::FreesOnly) } else { self.begin_rest() }
    }

    fn begin_rest(&mut self) {
        // Waiting for a random credit spreads the bursts over every phase of the target's rhythms.
        self.rest.tokens = self.random.f64() * 1.5 * self.quota();
        self.rest.seconds = self.rest.seconds.max(self.random.f64() * 2.0 * MAX_BURST);
        self.enter(Phase::Detached);
    }

    fn rest_left(&self) -> f64 {
        // Moving a probe holds up forks all over the host, so a slow switch is made a rare one.
        let seconds = self.rest.seconds.max(5.0 * self.switching.seconds);
        (seconds - self.current.seconds)
            .max((self.rest.tokens - self.tokens) / self.spending_rate())
    }

    fn end_rest(&mut self) {
        self.switch_cost += (self.switching.cost - self.switch_cost) / 4.0;
        self.switching = Span::default();
        self.tokens = self.tokens.min(1.5 * self.quota());
        if self.calm.is_some_and(|calm| calm >= self.backoff) && self.fits(self.traced) {
            self.tokens = self.tokens.max(self.quota());
            self.enter(Phase::Trace);
        } else {
            self.enter(Phase::Burst);
        }
    }
}
