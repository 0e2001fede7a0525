//! A place in the target's code that it passes now and then, and a count of its passes.
//!
//! Every probe on the allocator slows the target down, and so changes the pace that it is meant to
//! measure. A landmark is passed seldom enough to be counted while the target runs at full speed.

use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::bpf::sys;

/// Some threads' passes serve as well as those of all, if fewer.
const MAX_THREADS: usize = 256;
/// Each time, counting goes on only if it has taken at most this share of the target's time after
/// the first moment.
const DEAREST_MEASURED: f64 = 0.2;
const FIRST_MOMENT: Duration = Duration::from_millis(2);
/// A place that is not passed in this many bursts is given up.
const PATIENCE: u32 = 4;

/// Why a landmark cannot tell the pace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    TooBusy,
    NeverPassed,
    FollowsTheClock,
}

pub struct Landmark {
    counters: Vec<OwnedFd>,
    /// The seconds that it takes to count a pass.
    pub price: f64,
    starts: AtomicU32,
    flaw: OnceLock<Flaw>,
}

impl Landmark {
    /// `places` are threads, each with the address in its process.
    pub fn open(places: impl Iterator<Item = (NonZeroU32, u64)>, price: f64) -> io::Result<Self> {
        let counters = places
            .take(MAX_THREADS)
            .map(|(tid, address)| sys::count_executions(tid, address))
            .filter(|opened| !matches!(opened, Err(e) if e.raw_os_error() == Some(libc::ESRCH)))
            .collect::<io::Result<_>>()?;
        Ok(Self { counters, price, starts: 0.into(), flaw: OnceLock::new() })
    }

    /// Starts to count in a target that uses `cores`, and says whether that can go on.
    pub fn start(&self, cores: f64) -> bool {
        if self.flaw.get().is_some() {
            return false;
        }
        self.starts.fetch_add(1, Relaxed);
        let (began, before) = (Instant::now(), self.passes());
        self.switch(true);
        std::thread::sleep(FIRST_MOMENT);
        let cost = self.passes().saturating_sub(before) as f64 * self.price;
        let affordable = cost <= DEAREST_MEASURED * cores * began.elapsed().as_secs_f64();
        if !affordable {
            self.switch(false);
            self.reject(Flaw::TooBusy);
        }
        affordable
    }

    pub fn switch(&self, on: bool) {
        self.counters.iter().for_each(|counter| sys::switch_event(counter.as_fd(), on));
    }

    /// All that have been counted.
    pub fn passes(&self) -> u64 {
        let read = |counter| {
            let mut count = [0; 8];
            rustix::io::read(counter, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
        };
        self.counters.iter().map(read).sum()
    }

    pub fn reject(&self, flaw: Flaw) {
        self.flaw.get_or_init(|| flaw);
    }

    pub fn flaw(&self) -> Option<Flaw> {
        let never_passed = || self.starts.load(Relaxed) > PATIENCE && self.passes() == 0;
        self.flaw.get().copied().or_else(|| never_passed().then_some(Flaw::NeverPassed))
    }
}
