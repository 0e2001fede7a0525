//! One count of one process, live or in a core file.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use memleak_process::heap::{self, Holders, HoldersRequest, LabelledBlock, OnProgress};
use memleak_process::memory::core_file::CoreMemory;
use memleak_process::memory::{LiveMemory, Memory, Region};
use memleak_process::procfs::Access;
use memleak_process::ptrace::Pause;
use memleak_report::model::CensusDiagnostic;

use super::names::NameCache;

/// Counts one process again and again.
#[derive(Default)]
pub struct HeapCounter {
    counter: heap::Counter,
    names: NameCache,
}

/// A search for holders, which follows the count.
#[derive(Clone, Copy, Default)]
pub struct Search<'a> {
    /// For how long the process may be held still.
    pub pause: Option<Duration>,
    pub labelled: &'a [LabelledBlock],
}

pub struct Count {
    pub census: heap::Census,
    pub holders: Option<Holders>,
    /// Of the modules whose globals were searched.
    pub build_ids: BTreeMap<PathBuf, String>,
    pub seconds: f64,
    pub diagnostics: Vec<CensusDiagnostic>,
}

impl Count {
    /// Whether the memory stood still during the search.
    pub fn was_paused(&self, search: Search) -> bool {
        let failed = |it: &CensusDiagnostic| {
            matches!(it, CensusDiagnostic::NotPaused(_) | CensusDiagnostic::PauseExpired(_))
        };
        search.pause.is_some() && !self.diagnostics.iter().any(failed)
    }
}

impl HeapCounter {
    pub fn count(
        &mut self,
        pid: u32,
        search: Option<Search>,
        progress: OnProgress,
    ) -> Result<Count> {
        let mut diagnostics = Vec::new();
        let limit = search.and_then(|search| search.pause);
        let pause = limit.and_then(|limit| {
            let not_paused =
                |error| diagnostics.push(CensusDiagnostic::NotPaused(format!("{error:#}")));
            Pause::start(pid, limit).map_err(not_paused).ok()
        });
        let mut memory = LiveMemory::open(pid)?;
        pause.iter().for_each(|pause| memory.set_registers(&pause.threads));

        let expired = std::cell::Cell::new(false);
        let end = |pause: Pause| {
            expired.set(!pause.end());
            !expired.get()
        };
        let end_pause =
            pause.map(|pause| Box::new(move || end(pause)) as Box<dyn FnOnce() -> bool>);
        let request = search.map(|search| HoldersRequest { labelled: search.labelled, end_pause });
        let tid = memory.threads().first().map_or(pid, |thread| thread.tid);
        let open = |region: &Region| open_mapped(pid, tid, region);
        let mut count = self.count_in(&memory, pid, &open, request, progress)?;
        diagnostics.extend(limit.filter(|_| expired.get()).map(CensusDiagnostic::PauseExpired));
        count.diagnostics.extend(diagnostics);
        Ok(count)
    }

    pub fn count_core(&mut self, core: &CoreMemory, progress: OnProgress) -> Result<Count> {
        let open = |region: &Region| File::open(core.file(region)?).ok();
        let request = HoldersRequest { labelled: &[], end_pause: Some(Box::new(|| true)) };
        let mut count = self.count_in(core, std::process::id(), &open, Some(request), progress)?;
        let problems = core.problems.iter().map(|it| CensusDiagnostic::CoreFile(it.to_string()));
        count.diagnostics.splice(..0, problems);
        Ok(count)
    }

    fn count_in(
        &mut self,
        memory: &dyn Memory,
        pid: u32,
        open: &dyn Fn(&Region) -> Option<File>,
        request: Option<HoldersRequest>,
        progress: OnProgress,
    ) -> Result<Count> {
        let (began, mut names) = (Instant::now(), self.names.names(memory.regions(), pid, open));
        let (census, holders) = match request {
            Some(request) => {
                let found =
                    self.counter.count_with_holders(memory, &mut names, progress, request)?;
                (found.0, Some(found.1))
            }
            None => (self.counter.count(memory, &mut names, progress)?, None),
        };
        let diagnostics = census.diagnostics.clone();
        let build_ids = self.names.build_ids.clone();
        Ok(Count {
            census,
            holders,
            build_ids,
            seconds: began.elapsed().as_secs_f64(),
            diagnostics,
        })
    }
}

/// The very file that is mapped, where that may be had; or else the one at its path.
fn open_mapped(pid: u32, tid: u32, region: &Region) -> Option<File> {
    let mapped = format!("/proc/{tid}/map_files/{:x}-{:x}", region.range.start, region.range.end);
    let file = Path::new(&mapped).is_file().then(|| File::open(&mapped).ok()).flatten();
    file.or_else(|| Access::of(pid).ok()?.open(&region.path).ok())
}
