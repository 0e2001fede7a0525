//! Counts each process in turn, as often as the [`Pace`] allows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memleak_process::clock::thread_cpu;
use memleak_process::heap::LabelledBlock;
use memleak_process::procfs::{limit, usage};
use memleak_process::sync::lock;
use memleak_report::analysis::groups::{Gains, figures};
use memleak_report::analysis::hunt::BlockId;
use memleak_report::model::{Census, CensusDiagnostic};

use super::pace::{Moment, Pace};
use super::worker::{Counts, ProcessKey};
use super::{HeapCounter, Search};

/// A process with more memory than this is searched for holders only once it is seen to grow.
const LARGE_BYTES: u64 = 256 << 20;
/// A process is counted once it has been seen for this long. Many live for one request.
const MIN_AGE: Duration = Duration::from_secs(1);

/// Asks for a count. It is dropped once that is done.
pub(super) type Request = mpsc::Sender<()>;

/// What is kept of one process from count to count.
struct Watched {
    counted_from: Instant,
    counter: HeapCounter,
    first: Option<Gains>,
    /// The last count that had a search.
    searched: Option<Census>,
}

impl Watched {
    fn new(wait: Duration) -> Self {
        let counted_from = Instant::now() + wait;
        Self { counted_from, counter: HeapCounter::default(), first: None, searched: None }
    }
}

pub(super) struct Rounds {
    began: Instant,
    /// Ends with the worker.
    requests: mpsc::Receiver<Request>,
    /// Those that came in the middle of a round.
    waiting: RefCell<Vec<Request>>,
    shared: Arc<Mutex<Counts>>,
    processes: BTreeMap<ProcessKey, Watched>,
    pace: Pace,
}

impl Rounds {
    pub fn new(
        began: Instant,
        requests: mpsc::Receiver<Request>,
        shared: Arc<Mutex<Counts>>,
        running: Vec<ProcessKey>,
    ) -> Self {
        let processes = running.into_iter().map(|it| (it, Watched::new(Duration::ZERO))).collect();
        let (waiting, pace) = Default::default();
        Self { began, requests, waiting, shared, processes, pace }
    }

    pub fn run(&mut self, running: impl Fn() -> Vec<ProcessKey>) {
        loop {
            let running = running();
            self.processes.retain(|process, _| running.contains(process));
            for process in running {
                self.processes.entry(process).or_insert_with(|| Watched::new(MIN_AGE));
            }
            let (before, served, now) = (thread_cpu(), self.waiting.take(), self.moment());
            // A count that is waited for has no search, which would take several times as long. The
            // next one has.
            if !served.is_empty() {
                self.pace.forget_search();
            }
            if !served.is_empty() || self.pace.is_count_due(now) {
                let searched = self.round(served.is_empty() && self.pace.is_search_due(now));
                let ended = Moment { seconds: self.began.elapsed().as_secs_f64(), ..now };
                self.pace.counted(ended, (thread_cpu() - before).as_secs_f64(), searched);
            }
            drop(served);
            let pause = self.pace.pause(now.seconds);
            // Uneven, so that no rhythm of the target's can beat against the counts.
            let pause = Duration::from_secs_f64(pause * (0.8 + 0.4 * fastrand::f64()));
            let pause = if self.waiting.get_mut().is_empty() { pause } else { Duration::ZERO };
            match self.requests.recv_timeout(pause) {
                Ok(request) => self.waiting.get_mut().push(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn moment(&self) -> Moment {
        let usages = self.processes.keys().filter_map(|&(pid, _)| usage::mapped_usage(pid));
        Moment {
            seconds: self.began.elapsed().as_secs_f64(),
            footprint_bytes: usages.map(|usage| usage.footprint_bytes()).sum(),
            is_urgent: lock(&self.shared).is_urgent,
        }
    }

    /// Counts each process once, and says whether it searched any for holders.
    fn round(&mut self, may_search: bool) -> bool {
        let (shared, requests, waiting) = (&self.shared, &self.requests, &self.waiting);
        let go_on = |_| match requests.try_recv() {
            Err(TryRecvError::Disconnected) => ControlFlow::Break(()),
            request => {
                waiting.borrow_mut().extend(request);
                ControlFlow::Continue(())
            }
        };
        let grows = || {
            lock(shared).latest.iter().flat_map(|it| &it.groups).any(|it| it.judgement.is_finding())
        };
        let (mut sum, mut gained, mut searched) = (None::<Census>, Gains::default(), false);
        let (mut samples, mut diagnostics) = (Vec::new(), Vec::new());
        let now = Instant::now();
        for (&(pid, _), watched) in
            self.processes.iter_mut().filter(|(_, it)| it.counted_from <= now)
        {
            let mut asked = lock(shared).asked.clone();
            asked.retain(|&((of, ..), _)| of == pid);
            let label = |&((_, address, _), size): &(BlockId, u64)| LabelledBlock {
                address,
                size,
                label: 0,
                weight: 1.0,
            };
            let labelled: Vec<_> = asked.iter().map(label).collect();
            let search = Search { pause: None, labelled: &labelled };
            let search = (may_search && can_search(pid, grows)).then_some(search);
            let count = match watched.counter.count(pid, search, &go_on) {
                Ok(count) => count,
                // A process that ends, or a count that is cancelled, needs no note.
                Err(error) if error.is::<memleak_process::heap::Error>() => continue,
                Err(error) => {
                    let why = format!("{error:#}");
                    diagnostics
                        .extend(footprint(pid).map(|_| CensusDiagnostic::NotCounted { pid, why }));
                    continue;
                }
            };
            if let Some(holders) = &count.holders {
                let is_lost = |id: BlockId| holders.unreferenced.binary_search(&id.1).is_ok();
                lock(shared).answers.extend(asked.iter().map(|&(id, _)| (id, is_lost(id))));
            }
            let mut census = count.to_census();
            match (search, &watched.searched) {
                (Some(_), _) => (watched.searched, searched) = (Some(census.clone()), true),
                (None, Some(earlier)) => census.take_holders_from(earlier),
                (None, None) => {}
            }
            let first = watched.first.get_or_insert_with(|| figures(&census).collect());
            let losses = first.iter().map(|(&key, &bytes)| (key, -bytes));
            for (key, bytes) in figures(&census).chain(losses) {
                *gained.entry(key).or_default() += bytes;
            }
            samples.push((pid, count.samples()));
            diagnostics.extend(count.diagnostics);
            sum.get_or_insert_default().add(census);
        }

        let mut counts = lock(shared);
        if let Some(mut census) = sum {
            counts.history.push(self.began.elapsed().as_secs_f64(), &gained);
            counts.history.judge(&mut census);
            let cpu_seconds = (thread_cpu().as_secs_f64() * 1e3).ceil() / 1e3;
            (counts.latest, counts.samples) =
                (Some(Arc::new(Census { cpu_seconds, ..census })), samples);
        }
        counts.diagnostics = diagnostics;
        searched
    }
}

fn footprint(pid: u32) -> Option<u64> {
    usage::usage(pid, &mut Default::default()).map(|usage| usage.footprint_bytes())
}

/// A search takes memory in proportion to the heap, and the host may be nearly out of it.
fn can_search(pid: u32, grows: impl Fn() -> bool) -> bool {
    let bytes = footprint(pid).unwrap_or(0);
    let fits = limit::limit(std::process::id()).is_none_or(|limit| limit.free_bytes > bytes / 5);
    fits && (bytes <= LARGE_BYTES || grows())
}
