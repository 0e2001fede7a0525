//! The thread that counts a target again and again, and what it has to say.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::memory::LiveMemory;
use memleak_process::sync::lock;
use memleak_report::analysis::groups::CensusHistory;
use memleak_report::analysis::hunt::BlockId;
use memleak_report::model::{Census, CensusDiagnostic, SiteHash, Snapshot};
use rustc_hash::FxHashMap;

use super::peek_at_groups;
use super::rounds::{Request, Rounds};

/// How long [`CensusWorker::count_now`] waits. A host that is short of memory can be very slow.
const MAX_WAIT: Duration = Duration::from_secs(30);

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
pub(super) struct Counts {
    pub history: CensusHistory,
    /// With its verdicts.
    pub latest: Option<Arc<Census>>,
    pub samples: Vec<(u32, Samples)>,
    pub diagnostics: Vec<CensusDiagnostic>,
    /// The blocks that the next search is asked about, with their sizes.
    pub asked: Vec<(BlockId, u64)>,
    pub is_urgent: bool,
    /// Whether each was unreferenced, until that is taken.
    pub answers: FxHashMap<BlockId, bool>,
}

impl CensusWorker {
    /// `began` is the start of the window.
    pub fn start(
        began: Instant,
        running: impl Fn() -> Vec<ProcessKey> + Send + 'static,
    ) -> Result<Self> {
        let (shared, (stop, requests)) = (Arc::<Mutex<Counts>>::default(), mpsc::channel());
        let mut rounds = Rounds::new(began, requests, shared.clone(), running());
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
        snapshot.census = counts.latest.as_deref().cloned();
        snapshot.add_notes(counts.diagnostics.iter().cloned());
    }

    /// The latest count, with verdicts.
    pub fn judged(&self) -> Option<Arc<Census>> {
        lock(&self.shared).latest.clone()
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
