//! The scan of one process.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memleak_process::ptrace::Pause;
use memleak_report::units;

use super::graph::{Class, Graph, MAX_LINKS, Node, Reach, Root};
use super::layout::{self, Area, AreaKind, Thread};
use super::memory::{ProcessMemory, STREAMING, WORD, Window};
use super::progress::Progress;
use super::{Doubt, glibc};

/// Lets pointers in flight land, and the clock that tells blocks apart tick.
const BETWEEN_PASSES: Duration = Duration::from_millis(20);
/// How far into a file's data the arena and the heads of lists are looked for. Beyond lie large
/// arrays, and the anonymous memory that the kernel joins to them.
const MAX_SEARCHED: u64 = 16 << 20;
/// How many words of globals are kept from before the blocks are listed.
const MAX_GLOBALS: usize = 1 << 20;

/// One look at all of a process's memory.
pub struct Pass {
    pub nodes: Vec<Node>,
    pub reach: Reach,
    pub areas: Vec<Area>,
    pub threads: Vec<Thread>,
    knows_free_memory: bool,
}

pub struct Scanner<'a> {
    pub pid: u32,
    /// Reads the process's traced blocks afresh.
    pub blocks: &'a dyn Fn() -> Result<Vec<Node>>,
    pub progress: &'a Progress,
}

impl Scanner<'_> {
    /// In the pass that this returns, the blocks that were not reached are lost.
    pub fn run(&self, pause: Option<Duration>, doubts: &mut Vec<Doubt>) -> Result<Pass> {
        let pause = pause.and_then(|limit| match Pause::start(self.pid, limit) {
            Ok(pause) => Some((pause, limit)),
            Err(error) => {
                doubts.push(Doubt::NotPaused(format!("{error:#}")));
                None
            }
        });
        let mut pass = self.pass(pause.as_ref().map(|(pause, _)| &pause.threads[..]), |_| true)?;
        let consistent = pause.is_some_and(|(pause, limit)| {
            let held = pause.end();
            if !held {
                let limit = units::seconds(limit.as_secs_f64());
                doubts.push(Doubt::NotPaused(format!("the scan outlasted the limit of {limit}")));
            }
            held
        });

        let suspects = pass.lost();
        if !consistent && !suspects.is_empty() {
            drop(pass);
            std::thread::sleep(BETWEEN_PASSES);
            // Nothing can come to point to a lost block, so whatever was not lost then is a root now.
            pass =
                self.pass(None, |node| suspects.binary_search(&(node.start, node.birth)).is_ok())?;
            doubts.extend((!pass.lost().is_empty()).then_some(Doubt::Running));
        }
        doubts.extend((!pass.knows_free_memory).then_some(Doubt::FreeMemory));
        Ok(pass)
    }

    /// The process's threads, its areas and its memory. `report` is told the length of each read.
    fn open<'a>(
        &self,
        report: &'a dyn Fn(u64),
    ) -> Result<(Vec<u32>, Vec<Area>, ProcessMemory<'a>)> {
        let tids = layout::live_threads(self.pid).unwrap_or_default();
        let task = layout::any_task(self.pid, &tids)?;
        let areas = layout::areas(&task).context("its mappings cannot be read")?;
        let memory = ProcessMemory::open(&task, layout::readable(&areas), report)
            .context("its memory cannot be opened (that takes root, or CAP_SYS_PTRACE)")?;
        Ok((tids, areas, memory))
    }

    /// The address and value of each global that is not zero, read before the blocks are listed.
    /// Afterwards the head of a growing list points to a newer block, which leads nowhere.
    fn globals(&self) -> Result<Vec<(u64, u64)>> {
        let report = |bytes| self.progress.advance(bytes);
        let (_, areas, memory) = self.open(&report)?;
        let (mut window, mut globals) = (Window::new(&memory, STREAMING), Vec::new());
        for Area { range, kind, .. } in areas {
            if matches!(kind, AreaKind::Data { .. }) {
                window.runs(range.start..range.end.min(range.start + MAX_SEARCHED), |at, words| {
                    let words = (at..).step_by(WORD as usize).zip(words.iter().copied());
                    let room = MAX_GLOBALS - globals.len();
                    globals.extend(words.filter(|&(_, value)| value != 0).take(room));
                });
            }
        }
        Ok(globals)
    }

    fn pass(&self, paused: Option<&[Thread]>, may_be_lost: impl Fn(&Node) -> bool) -> Result<Pass> {
        let earlier = if paused.is_none() { self.globals()? } else { Vec::new() };
        let mut nodes = (self.blocks)()?;
        nodes.sort_unstable_by_key(|node| node.start);
        let report = |bytes| self.progress.advance(bytes);
        let (tids, areas, memory) = self.open(&report)?;
        let written = areas.iter().map(|area| area.written).sum();

        self.progress.begin(self.pid, "walking the heap", written);
        let anonymous = areas.iter().filter(|area| area.kind != AreaKind::Guarded);
        let anonymous = anonymous.map(|area| area.range.clone());
        let survey = glibc::survey(&memory, allocator_data(&areas), anonymous, &mut nodes);

        self.progress.begin(self.pid, "looking for pointers", written);
        let glimpse = || tids.iter().map(|&tid| layout::glimpse(self.pid, tid)).collect();
        let threads = paused.map_or_else(glimpse, Vec::from);
        let roots = without(areas.iter().map(|area| area.roots(&threads)), &survey.free);
        drop(survey.free);
        let mut graph = Graph::read(&memory, &nodes, &roots, MAX_LINKS);
        for (address, value) in earlier {
            // Its library may have been unloaded since.
            let area = areas.get(areas.partition_point(|area| area.range.end <= address));
            if area.is_some_and(|area| area.range.contains(&address)) {
                graph.add_root(Root::new(Class::Global, address), value);
            }
        }
        for thread in &threads {
            let root = Root::new(Class::Register, thread.tid.into());
            thread.registers.iter().for_each(|&value| graph.add_root(root, value));
        }
        let reach = graph.reach(may_be_lost);
        // Memory that is gone reads as empty, and everything would seem lost.
        ensure!(memory.is_alive(), "it exited or called exec meanwhile");
        Ok(Pass { nodes, reach, areas, threads, knows_free_memory: survey.whole })
    }
}

impl Pass {
    fn lost(&self) -> Vec<(u64, u32)> {
        let lost = self.nodes.iter().enumerate().filter(|&(i, _)| self.reach.root(i).is_none());
        lost.map(|(_, node)| (node.start, node.birth)).collect()
    }
}

/// Where glibc's main arena may be: in its library, or else in a static program.
fn allocator_data(areas: &[Area]) -> impl Iterator<Item = Range<u64>> {
    let files = areas.iter().filter_map(|area| match &area.kind {
        AreaKind::Data { path, .. } => Some((path.file_name()?.to_str()?, &area.range)),
        _ => None,
    });
    let is_libc = |name: &&str| name.starts_with("libc.so") || name.starts_with("libc-2.");
    let mut names = files.clone().map(|(name, _)| name);
    let wanted = names.clone().find(is_libc).or(names.next());
    let files = files.filter(move |&(name, _)| Some(name) == wanted);
    files.map(|(_, range)| range.start..range.end.min(range.start + MAX_SEARCHED))
}

/// Cuts sorted `holes` out of sorted `areas`.
fn without(
    areas: impl Iterator<Item = (Range<u64>, Class)>,
    holes: &[Range<u64>],
) -> Vec<(Range<u64>, Class)> {
    let mut left = Vec::new();
    for (mut area, class) in areas {
        let first = holes.partition_point(|hole| hole.end <= area.start);
        for hole in holes[first..].iter().take_while(|hole| hole.start < area.end) {
            left.extend((area.start < hole.start).then_some((area.start..hole.start, class)));
            area.start = hole.end;
        }
        left.extend((!area.is_empty()).then_some((area, class)));
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_may_span_areas() {
        let areas = [0..10, 10..20, 30..40].map(|area| (area, Class::Global));
        let left = without(areas.into_iter(), &[0..2, 4..12, 18..50]);
        assert_eq!(left, [2..4, 12..18].map(|area| (area, Class::Global)));
    }
}
