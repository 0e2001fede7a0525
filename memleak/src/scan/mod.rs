//! Who holds the surviving blocks: reads the memory of the target for pointers to them.

mod glibc;
mod graph;
mod holders;
mod layout;
mod memory;
mod naming;
mod peek;
mod process;
mod progress;

use std::time::Duration;

use anyhow::Result;
use graph::Node;
use memleak_common::process::Generation;
use memleak_report::model::{Method, Scan, Snapshot, View};
use memleak_report::render::Stacks;
use memleak_report::units::printable;
use naming::Namer;
pub use peek::peek;
use process::Scanner;
use progress::Progress;
use rustc_hash::FxHashMap;

use crate::session::Session;
use crate::tracer::monotonic_now;

/// What a scan could not know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Failed(u32, String),
    NotPaused(String),
    Running,
    FreeMemory,
    Untraced,
    Bursts,
}

/// Fills in who holds each heap site's blocks. `pause` is how long each process may be held still.
pub fn holders(session: &Session, pause: Option<Duration>, snapshot: &mut Snapshot) {
    let Some(view) = &snapshot.heap else { return };
    let running = session.running();
    if running.is_empty() {
        return snapshot.notes.push("There was nothing to scan: the target has exited.".into());
    }
    let stacks = Stacks::new(snapshot);
    let site_name = |site: u32| match view.sites.get(site as usize) {
        Some(site) => stacks.headline(site),
        None => "a new site".into(),
    };
    let (progress, mut doubts) = (Progress::new(), Vec::new());
    let (mut findings, mut scanned) = (FxHashMap::default(), false);
    let began = monotonic_now();
    for (pid, generation) in running {
        let blocks = || nodes(session, generation, view, began);
        let scanner = Scanner { pid, blocks: &blocks, progress: &progress };
        match scanner.run(pause, &mut doubts) {
            Ok(pass) => {
                let namer = Namer { pid, areas: &pass.areas, threads: &pass.threads };
                let names = namer.name(&holders::roots(&pass.nodes, &pass.reach));
                holders::add(&mut findings, &pass.nodes, &pass.reach, &names, &site_name);
                scanned = true;
            }
            Err(error) => doubts.push(Doubt::Failed(pid, format!("{error:#}"))),
        }
    }

    if let Some(view) = snapshot.heap.as_mut().filter(|_| scanned) {
        doubts.extend((!view.exact).then_some(Doubt::Untraced));
        doubts.extend((view.method == Method::Bursts).then_some(Doubt::Bursts));
        for (index, site) in (0..).zip(&mut view.sites) {
            site.holding = findings.remove(&index).unwrap_or_default().into_holding(site.bytes);
        }
        if view.sites.iter().all(|site| site.holding.unreferenced_bytes == Some(0)) {
            doubts.retain(|doubt| !matches!(doubt, Doubt::Running | Doubt::Bursts));
        }
        snapshot.scan = Some(Scan {
            bytes_read: progress.bytes_read(),
            seconds: progress.started.elapsed().as_secs_f64(),
            paused: pause.is_some()
                && !doubts.iter().any(|doubt| matches!(doubt, Doubt::NotPaused(_))),
        });
    }
    doubts.sort();
    doubts.dedup();
    snapshot.notes.extend(doubts.iter().map(Doubt::note));
}

/// A process's blocks, with their sites as indexes into `view`. One past the last is a new site.
/// Those born since `began` are no part of `view`, and weigh nothing.
fn nodes(session: &Session, generation: Generation, view: &View, began: u64) -> Result<Vec<Node>> {
    /// A pool's function may return anything; no address or size in user space is larger.
    const LARGEST: u64 = 1 << 55;
    let indexes: FxHashMap<_, _> = view.sites.iter().map(|site| site.id).zip(0..).collect();
    let mut nodes = Vec::new();
    session.blocks(|key, block| {
        if key.generation == generation && key.address < LARGEST && block.size < LARGEST {
            let site = session.site_ids().get(&block.stack).and_then(|id| indexes.get(id));
            nodes.push(Node {
                start: key.address,
                size: block.size,
                site: site.copied().unwrap_or(view.sites.len() as u32),
                weight: if block.born < began { block.weight.0 } else { 0 },
                birth: block.born as u32,
                slack: 0,
            });
        }
    })?;
    Ok(nodes)
}

impl Doubt {
    fn note(&self) -> String {
        printable(&match self {
            Self::Failed(pid, why) => format!("Process {pid} was not scanned: {why}."),
            Self::NotPaused(why) => {
                format!("The target ran during the scan in spite of --pause: {why}.")
            }
            Self::Running => {
                "Two passes found no pointer to the unreferenced blocks, but the target \
                 was running: one that is kept in a register, or always on the move, is seen only \
                 with --pause."
                    .into()
            }
            Self::FreeMemory => "Not all free memory could be told from memory in use (that takes \
                 glibc's allocator, at rest), and stale pointers in it count: \"referenced\" is an \
                 upper bound."
                .into(),
            Self::Untraced => {
                "Not every block was traced, and the others count as holders, so a lost \
                 list or cycle may seem referenced; --exact shows it."
                    .into()
            }
            Self::Bursts => {
                "A block that was freed between two bursts may seem unreferenced, unless \
                 it lies in glibc's free lists; --exact rules that out."
                    .into()
            }
        })
    }
}
