//! `memleak census`: what fills the heap now, and what holds it. It loads no eBPF.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use memleak_process::containers::Containers;
use memleak_process::memory::LiveMemory;
use memleak_process::memory::core_file::CoreMemory;
use memleak_process::procfs::{Process, limit, process, runtime, usage};
use memleak_report::analysis::groups::rank_groups;
use memleak_report::model::{self, CensusDiagnostic, Memory, Snapshot, Target};
use memleak_report::units;

use super::Outcome;
use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::select::SelectArgs;
use crate::census::{Count, HeapCounter, ProgressBar, Search, peek_at_groups};

/// Show what fills a process's heap and what holds it, with no probe and no pause
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: SelectArgs,
    /// Count the heap in a core file, as the kernel or gcore writes it; needs no root
    #[arg(long, value_name = "FILE", group = "subject", conflicts_with_all = ["container", "follow", "pause"], help_heading = "Target")]
    core: Option<PathBuf>,
    /// The core's executable, if it is no longer at its path
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pid", "name", "pidfile", "unit", "cgroup", "container", "pod"], help_heading = "Target")]
    exe: Option<PathBuf>,
    /// Hold the target still, for at most LIMIT, so that no pointer is missed [default: 2s]
    #[arg(long, value_name = "LIMIT", num_args = 0..=1, require_equals = true, default_missing_value = "2s")]
    #[arg(value_parser = units::parse_positive_duration, help_heading = "Looking into the target's memory")]
    pause: Option<Duration>,
    /// Include the first bytes of a few blocks of each group; they may hold secrets
    #[arg(long, help_heading = "Looking into the target's memory")]
    peek: bool,
    /// Only count; finding the holders takes longer, and memory in proportion to the heap
    #[arg(long, conflicts_with_all = ["pause", "core"], help_heading = "Looking into the target's memory")]
    no_holders: bool,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (output, ignore) = (args.output.clone().resolve()?, args.ignore.resolve()?);
    let mut snapshot = match (&args.core, args.select.selector()) {
        (Some(core), _) => of_core(core, &args)?,
        (None, Some(selector)) => {
            let mut processes = selector.find()?;
            if args.select.follows(&selector) {
                let pids: Vec<_> = processes.iter().map(|process| process.pid).collect();
                let descendants = process::descendants(&pids).into_iter();
                processes.extend(descendants.filter_map(|pid| Process::open(pid).ok()));
            }
            of_processes(&processes, &args)?
        }
        (None, None) => {
            bail!("name a process with -p PID, or a core file with --core FILE; --help has more")
        }
    };
    if let Some(census) = &mut snapshot.census {
        rank_groups(census);
    }
    ignore.mark(&mut snapshot);
    output.only(&snapshot)?;
    Ok(Outcome::Done)
}

fn of_processes(processes: &[Process], args: &Args) -> Result<Snapshot> {
    let first = &processes[0];
    let mut containers = Containers::default();
    let entries = processes.iter().map(|process| process.entry(&mut containers)).collect();
    let mut snapshot =
        crate::session::blank_snapshot(Target { name: first.name(), processes: entries });
    let usages = processes.iter().filter_map(|it| usage::usage(it.pid, &mut Default::default()));
    let usage = usages.sum();
    let (limit, runtime) = (limit::limit(first.pid), runtime::detect(first.pid));
    snapshot.memory =
        Some(Memory { start: usage, end: usage, limit, runtime, ..Memory::default() });

    let search = (!args.no_holders).then_some(Search { pause: args.pause, labelled: &[] });
    let (bar, mut paused) = (ProgressBar::default(), true);
    for &Process { pid, .. } in processes {
        match HeapCounter::default().count(pid, search, &|progress| bar.show(pid, progress)) {
            Ok(count) => {
                paused &= search.is_some_and(|search| count.was_paused(search));
                let memory = args.peek.then(|| LiveMemory::open(pid)).transpose()?;
                add(&mut snapshot, count, memory.as_ref().map(|memory| memory as _));
            }
            Err(error) if pid == first.pid => {
                return Err(error).context(format!("cannot count the heap of process {pid}"));
            }
            Err(error) => snapshot
                .add_notes([CensusDiagnostic::NotCounted { pid, why: format!("{error:#}") }]),
        }
    }
    snapshot.census.iter_mut().for_each(|census| census.paused = paused);
    Ok(snapshot)
}

fn of_core(path: &Path, args: &Args) -> Result<Snapshot> {
    let core = CoreMemory::open(path, args.exe.as_deref())?;
    let bar = ProgressBar::default();
    let count =
        HeapCounter::default().count_core(&core, &|progress| bar.show(core.pid, progress))?;
    // A core does not say where or when its process began, nor when it was written.
    let time = Timestamp::try_from(core.time).unwrap_or_default();
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let name = if core.name.is_empty() { file.into_owned() } else { core.name.clone() };
    let process = (core.pid != 0).then(|| model::Process { pid: core.pid, ..Default::default() });
    let mut snapshot =
        crate::session::blank_snapshot(Target { name, processes: Vec::from_iter(process) });
    (snapshot.host, snapshot.boot_id) = Default::default();
    snapshot.window.start = time;
    add(&mut snapshot, count, args.peek.then_some(&core));
    snapshot.census.iter_mut().for_each(|census| census.paused = true);
    Ok(snapshot)
}

/// `contents` is the memory to peek into.
fn add(
    snapshot: &mut Snapshot,
    count: Count,
    contents: Option<&dyn memleak_process::memory::Memory>,
) {
    let mut census = count.to_census();
    if let Some(memory) = contents {
        peek_at_groups(memory, &count.samples(), &mut census);
    }
    let sum = snapshot.census.get_or_insert_default();
    sum.add(census);
    sum.cpu_seconds = memleak_process::clock::thread_cpu().as_secs_f64();
    snapshot.add_notes(count.diagnostics);
}
