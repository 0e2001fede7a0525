//! The thread that counts a traced target again and again, within a share of a core.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::clock::thread_cpu;
use memleak_process::heap::LabelledBlock;
use memleak_process::memory::LiveMemory;
use memleak_process::procfs::{limit, usage};
use memleak_process::sync::lock;
use memleak_report::analysis::groups::{CensusHistory, Gains, figures};
use memleak_report::analysis::hunt::BlockId;
use memleak_report::model::{Census, CensusDiagnostic, SiteHash, Snapshot};
use rustc_hash::FxHashMap;

use super::{HeapCounter, Search, peek_at_groups};

/// The shares of a core for counts, and for searches for holders.
const COUNT_SHARE: f64 = 0.03;
const SEARCH_SHARE: f64 = 0.015;
/// Counts come often at first, so that a short trace has a history too.
const PAUSES: std::ops::RangeInclusive<f64> = 0.2..=2.0;
/// The same while an answer waits for them: for the counts that a first verdict takes, and for the
/// search that tells one site from others.
const URGENT_COUNT_SHARE: f64 = 0.12;
const URGENT_SEARCH_SHARE: f64 = 0.06;
const FIRST_COUNTS: u64 = 12;
const MIN_SEARCH_PAUSE: f64 = 4.0;
/// A process with more memory than this is searched for holders only once it is seen to grow.
const LARGE_BYTES: u64 = 256 << 20;
/// A process is counted once it has been seen for this long. Many live for one request.
const MIN_AGE: Duration = Duration::from_secs(1);

/// How long [`CensusWorker::count_now`] waits. A host that is short of memory can be very slow.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Asks for a count. It is dropped once that is done.
type Request = mpsc::Sender<()>;

/// A running process, and a number that changes when it calls exec.
pub type ProcessKey = (u32, u32);

/// The address and size of a few blocks of each group.
type Samples = FxHashMap<SiteHash, Vec<(u64, u64)>>;

/// Dropping it ends the thread, in the middle of a count if need be.
pub struct CensusWorker {
    shared: Arc<Mutex<Counts>>,
    thread: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

/// All that a report needs.
#[derive(Default)]
struct Counts {
    history: CensusHistory,
    latest: Option<Census>,
    samples: Vec<(u32, Samples)>,
    diagnostics: Vec<CensusDiagnostic>,
    /// The blocks that the next search is asked about, with their sizes.
    asked: Vec<(BlockId, u64)>,
    is_urgent: bool,
    /// Whether each was unreferenced, until that is taken.
    answers: FxHashMap<BlockId, bool>,
}

/// What is kept of one process from count to count.
struct Watched {
    counted_from: Instant,
    counter: HeapCounter,
    first: Option<Gains>,
    /// The last count that had a search.
    searched: Option<Census>,
}

impl CensusWorker {
    /// `began` is the start of the window.
    pub fn start(
        began: Instant,
        running: impl Fn() -> Vec<ProcessKey> + Send + 'static,
    ) -> Result<Self> {
        let (shared, (stop, requests)) = (Arc::<Mutex<Counts>>::default(), mpsc::channel());
        let mut rounds = Rounds {
            began,
            requests,
            waiting: RefCell::default(),
            shared: shared.clone(),
            processes: running().into_iter().map(|it| (it, Watched::new(Duration::ZERO))).collect(),
            last_search: None,
        };
        let thread = Builder::new().name("census".into()).spawn(move || rounds.run(running))?;
        Ok(Self { shared, thread: Some((stop, thread)) })
    }

    /// Counts out of turn, and waits for that.
    pub fn count_now(&self) {
        let (request, done) = mpsc::channel();
        if self.thread.as_ref().is_some_and(|(requests, _)| requests.send(request).is_ok()) {
            let _ = done.recv_timeout(MAX_WAIT);
        }
    }

    /// Gives the snapshot the latest count, with verdicts. It never waits for one.
    pub fn describe(&self, snapshot: &mut Snapshot) {
        let counts = lock(&self.shared);
        snapshot.census = counts.judged();
        snapshot.add_notes(counts.diagnostics.iter().cloned());
    }

    /// The latest count, with verdicts.
    pub fn judged(&self) -> Option<Census> {
        lock(&self.shared).judged()
    }

    /// Has the next search for holders look at `blocks`. Returns, for those that a search has looked
    /// at since the last call, whether nothing pointed to them.
    pub fn ask_if_lost(
        &self,
        blocks: Vec<(BlockId, u64)>,
        is_urgent: bool,
    ) -> FxHashMap<BlockId, bool> {
        let mut counts = lock(&self.shared);
        (counts.asked, counts.is_urgent) = (blocks, is_urgent);
        std::mem::take(&mut counts.answers)
    }

    /// The most that `allocators` had live at the latest count, if it knew them all.
    pub fn live_bytes(&self, allocators: &[&str]) -> Option<u64> {
        let counts = lock(&self.shared);
        let census = counts.latest.as_ref()?;
        let is_counted = |name: &&str| census.heaps.iter().any(|heap| heap.name == *name);
        // Beside another allocator, the C library's may never have been used.
        let is_known = |name: &&str| is_counted(name) || ["glibc", "musl"].contains(name);
        let bytes = census.heaps.iter().map(|heap| heap.bytes).sum::<u64>() + census.unread_bytes;
        (allocators.iter().any(is_counted) && allocators.iter().all(is_known)).then_some(bytes)
    }

    pub fn peek(&self, census: &mut Census) {
        for (pid, samples) in &lock(&self.shared).samples {
            if let Ok(memory) = LiveMemory::open(*pid) {
                peek_at_groups(&memory, samples, census);
            }
        }
    }
}

impl Drop for CensusWorker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Counts {
    fn judged(&self) -> Option<Census> {
        let mut census = self.latest.clone()?;
        self.history.judge(&mut census);
        Some(census)
    }
}

impl Watched {
    fn new(wait: Duration) -> Self {
        let counted_from = Instant::now() + wait;
        Self { counted_from, counter: HeapCounter::default(), first: None, searched: None }
    }
}

struct Rounds {
    began: Instant,
    /// Ends with the worker.
    requests: mpsc::Receiver<Request>,
    /// Those that came in the middle of a round.
    waiting: RefCell<Vec<Request>>,
    shared: Arc<Mutex<Counts>>,
    processes: BTreeMap<ProcessKey, Watched>,
    /// When the last search ended, and the CPU seconds that it took.
    last_search: Option<(Instant, f64)>,
}

impl Rounds {
    fn run(&mut self, running: impl Fn() -> Vec<ProcessKey>) {
        let mut count_cpu = None;
        for round in 1.. {
            let running = running();
            self.processes.retain(|process, _| running.contains(process));
            for process in running {
                self.processes.entry(process).or_insert_with(|| Watched::new(MIN_AGE));
            }
            let before = thread_cpu();
            let served = self.waiting.take();
            // A count that is waited for has no search, which would take several times as long. The
            // next one has.
            self.last_search.take_if(|_| !served.is_empty());
            let searched = self.round(served.is_empty());
            drop(served);
            let cpu = (thread_cpu() - before).as_secs_f64();
            if searched {
                self.last_search = Some((Instant::now(), cpu));
            } else {
                count_cpu = Some(cpu);
            }
            let pause =
                (self.began.elapsed().as_secs_f64() / 60.0).clamp(*PAUSES.start(), *PAUSES.end());
            let share = if round < FIRST_COUNTS { URGENT_COUNT_SHARE } else { COUNT_SHARE };
            // A search takes many times as long as a count.
            let pause = pause.max(count_cpu.unwrap_or(cpu / 15.0) / share);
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

    /// Counts each process once, and says whether it searched any for holders.
    fn round(&mut self, has_time: bool) -> bool {
        let (shared, requests, waiting) = (&self.shared, &self.requests, &self.waiting);
        let go_on = |_| match requests.try_recv() {
            Err(TryRecvError::Disconnected) => ControlFlow::Break(()),
            request => {
                waiting.borrow_mut().extend(request);
                ControlFlow::Continue(())
            }
        };
        let grows = || {
            lock(shared).judged().is_some_and(|census| {
                census.groups.iter().any(|group| group.judgement.is_finding())
            })
        };
        let (mut sum, mut gained, mut searched) = (None::<Census>, Gains::default(), false);
        let (mut samples, mut diagnostics) = (Vec::new(), Vec::new());
        let (now, share) = (
            Instant::now(),
            if lock(shared).is_urgent { URGENT_SEARCH_SHARE } else { SEARCH_SHARE },
        );
        let may_search = self.last_search.is_none_or(|(ended, cpu)| {
            (now - ended).as_secs_f64() >= (cpu / share).max(MIN_SEARCH_PAUSE)
        });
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
            let search = (has_time && may_search && can_search(pid, grows)).then_some(search);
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
        if let Some(census) = sum {
            counts.history.push(self.began.elapsed().as_secs_f64(), &gained);
            let cpu_seconds = (thread_cpu().as_secs_f64() * 1e3).ceil() / 1e3;
            (counts.latest, counts.samples) = (Some(Census { cpu_seconds, ..census }), samples);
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
