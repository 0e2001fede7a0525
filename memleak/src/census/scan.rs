//! `--scan`: who holds the blocks of each traced site.

use std::time::{Duration, Instant};

use memleak_process::heap::LabelledBlock;
use memleak_report::model::{CensusDiagnostic, Holding, Method, Scan, Snapshot};
use memleak_report::render::Stacks;

use super::{HeapCounter, ProgressBar, Search, convert};

/// A running process, with its outstanding traced blocks.
pub struct TracedProcess {
    pub pid: u32,
    pub blocks: Vec<TracedBlock>,
}

#[derive(Clone, Copy)]
pub struct TracedBlock {
    pub address: u64,
    pub size: u64,
    /// Into the sites of the heap view.
    pub site: usize,
    /// How many blocks it stands for.
    pub weight: f64,
    /// Monotonic nanoseconds.
    pub born: u64,
}

/// Fills in who holds each heap site's blocks. `pause` is how long each process may be held still.
pub fn scan(processes: &[TracedProcess], pause: Option<Duration>, snapshot: &mut Snapshot) {
    let Some(view) = &snapshot.heap else { return };
    if processes.is_empty() {
        return snapshot.add_notes([CensusDiagnostic::NothingToScan]);
    }
    let stacks = Stacks::new(snapshot);
    let site_name = |site: u32| stacks.headline(&view.sites[site as usize]);
    let (bar, began) = (ProgressBar::default(), Instant::now());
    let nothing =
        Holding { unreferenced_bytes: Some(0), held_by: Some(Vec::new()), held_through: None };
    let (mut holdings, mut diagnostics) = (vec![nothing; view.sites.len()], Vec::new());
    let (mut scan, mut was_running) = (None::<Scan>, false);
    for TracedProcess { pid, blocks } in processes {
        let label = |&TracedBlock { address, size, site, weight, .. }| LabelledBlock {
            address,
            size,
            label: site as u32,
            weight,
        };
        let labelled: Vec<_> = blocks.iter().map(label).collect();
        let search = Search { pause, labelled: &labelled };
        let count = match HeapCounter::default().count(*pid, Some(search), &|it| bar.show(*pid, it))
        {
            Ok(count) => count,
            Err(error) => {
                diagnostics
                    .push(CensusDiagnostic::NotScanned { pid: *pid, why: format!("{error:#}") });
                continue;
            }
        };
        let scan = scan.get_or_insert(Scan { paused: true, ..Scan::default() });
        scan.bytes_read += count.census.bytes_read;
        scan.paused &= count.was_paused(search);
        let holders = count.holders.unwrap_or_default();
        for (&site, found) in &holders.labels {
            holdings[site as usize].add(convert::holding(found, &count.census.groups, &site_name));
        }
        was_running |= holders.was_running;
        diagnostics
            .extend(holders.has_unknown_free_memory.then_some(CensusDiagnostic::UnknownFreeMemory));
        diagnostics.extend(count.diagnostics);
    }

    if let Some((scan, view)) = scan.zip(snapshot.heap.as_mut()) {
        for (site, mut holding) in view.sites.iter_mut().zip(holdings) {
            holding.unreferenced_bytes = holding.unreferenced_bytes.min(Some(site.bytes));
            site.holding = holding;
        }
        let any_lost = view.sites.iter().any(|site| site.holding.unreferenced_bytes > Some(0));
        diagnostics.extend((any_lost && was_running).then_some(CensusDiagnostic::WasRunning));
        diagnostics.extend((!view.exact).then_some(CensusDiagnostic::NotAllTraced));
        let is_in_bursts = any_lost && view.method == Method::Bursts;
        diagnostics.extend(is_in_bursts.then_some(CensusDiagnostic::FreedBetweenBursts));
        snapshot.scan = Some(Scan { seconds: began.elapsed().as_secs_f64(), ..scan });
    }
    snapshot.add_notes(diagnostics);
}
