//! Who holds the surviving blocks: reads the memory of the target for pointers to them.

mod glibc;
mod graph;
mod holders;
mod layout;
mod memory;
mod naming;
mod pause;
mod peek;
mod process;
mod progress;
mod registers;

use std::time::Duration;

use anyhow::{Context, Result};
use graph::Node;
use memleak_common::ledger::Block;
use memleak_common::stack::StackId;
use memory::ProcessMemory;
use naming::Namer;
use process::Scanner;
use progress::Progress;
use rustc_hash::FxHashMap;

use crate::render::Stacks;
use crate::snapshot::{Method, Scan, SiteHash, Snapshot, View};
use crate::units::printable;

/// `--peek` reads blocks of this many sites, the most suspect.
const PEEKED_SITES: usize = 100;

/// What the tracer knows.
pub trait Books {
    /// The traced processes that are still running.
    fn pids(&self) -> Vec<u32>;
    /// Visits a process's live heap blocks, each with its address.
    fn blocks(&self, pid: u32, visit: &mut dyn FnMut(u64, &Block)) -> Result<()>;
    /// The `id` that the latest snapshot gave a stack.
    fn site(&self, stack: StackId) -> Option<SiteHash>;
}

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
pub fn holders(books: &impl Books, pause: Option<Duration>, snapshot: &mut Snapshot) {
    let Some(view) = &snapshot.heap else { return };
    let pids = books.pids();
    if pids.is_empty() {
        return snapshot.notes.push("There was nothing to scan: the target has exited.".into());
    }
    let stacks = Stacks::new(snapshot);
    let site_name = |site: u32| match view.sites.get(site as usize) {
        Some(site) => stacks.headline(site),
        None => "a new site".into(),
    };
    let (progress, mut doubts) = (Progress::new(), Vec::new());
    let (mut findings, mut scanned) = (FxHashMap::default(), false);
    for pid in pids {
        let scanner = Scanner { pid, blocks: &|| nodes(books, pid, view), progress: &progress };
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

/// Adds the first bytes of the oldest blocks of the leading heap sites.
pub fn peek(books: &impl Books, snapshot: &mut Snapshot) {
    let Some(view) = &mut snapshot.heap else { return };
    for pid in books.pids() {
        if let Err(error) = peek_into(books, pid, view) {
            snapshot
                .notes
                .push(printable(&format!("Process {pid} was not peeked into: {error:#}.")));
        }
    }
}

fn peek_into(books: &impl Books, pid: u32, view: &mut View) -> Result<()> {
    let leading = &mut view.sites[..];
    let mut oldest: FxHashMap<_, Vec<_>> =
        leading.iter().take(PEEKED_SITES).map(|site| (site.id, Vec::new())).collect();
    books.blocks(pid, &mut |address, block| {
        if let Some(oldest) = books.site(block.stack).and_then(|site| oldest.get_mut(&site)) {
            oldest.push((block.born, address, block.size));
            oldest.sort_unstable();
            oldest.truncate(peek::BLOCKS_PER_SITE);
        }
    })?;
    let task =
        layout::task_path(pid, *layout::live_threads(pid)?.first().context("it has exited")?);
    let allowed = layout::areas(&task)?.into_iter().map(|area| area.range).collect();
    let memory = ProcessMemory::open(&task, allowed, &|_| ())?;
    for site in leading {
        let blocks = oldest.remove(&site.id).unwrap_or_default().into_iter();
        let blocks = blocks.take(peek::BLOCKS_PER_SITE - site.peeks.len());
        site.peeks.extend(blocks.map(|(_, address, size)| peek::read(&memory, address, size)));
    }
    Ok(())
}

/// A process's blocks, with their sites as indexes into `view`. One past the last is a new site.
fn nodes(books: &impl Books, pid: u32, view: &View) -> Result<Vec<Node>> {
    /// A pool's function may return anything; no address or size in user space is larger.
    const LARGEST: u64 = 1 << 55;
    let indexes: FxHashMap<_, _> = view.sites.iter().map(|site| site.id).zip(0..).collect();
    let mut nodes = Vec::new();
    books.blocks(pid, &mut |start, block| {
        let site = books.site(block.stack).and_then(|id| indexes.get(&id).copied());
        nodes.extend((start < LARGEST && block.size < LARGEST).then_some(Node {
            start,
            size: block.size,
            site: site.unwrap_or(view.sites.len() as u32),
            weight: block.weight.0,
            birth: block.born as u32,
            slack: 0,
        }));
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
