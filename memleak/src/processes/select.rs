//! From what the user named to the processes that it means.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memleak_process::procfs::cgroup::{self, Systemd};
use memleak_process::procfs::process::{self, NotRunning, Process};
use memleak_process::procfs::usage::read_lossy;
use procfs::process::Stat;
use rustix::fs::{Mode, OFlags};

use super::containers::{ContainerQuery, with_hint};
use crate::output::file::trusted;

/// How many candidates an error lists.
const CANDIDATES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Pids(Vec<u32>),
    Name(String),
    Pidfile(PathBuf),
    Unit(String),
    Cgroup(PathBuf),
    Container(ContainerQuery),
}

impl Selector {
    /// The processes, eldest first; never none.
    pub fn find(&self) -> Result<Vec<Process>> {
        let mut processes = match self {
            Self::Pids(pids) => {
                let distinct: std::collections::BTreeSet<_> = pids.iter().copied().collect();
                let open = |pid| Process::open(pid).map_err(|error| with_hint(error, pid));
                distinct.into_iter().map(open).collect::<Result<_>>()?
            }
            Self::Pidfile(path) => vec![by_pidfile(path)?],
            Self::Name(name) => still_running(by_name(name)?),
            Self::Unit(unit) => still_running(by_unit(unit)?),
            Self::Cgroup(path) => still_running(by_cgroup(path)?),
            Self::Container(query) => still_running(query.find()?),
        };
        processes.sort_by_key(|process| (process.started, process.pid));
        ensure!(!processes.is_empty(), NotRunning("the target has just exited".into()));
        Ok(processes)
    }

    /// A service's processes come and go, so selecting one takes in its future children.
    pub fn implies_follow(&self) -> bool {
        matches!(self, Self::Unit(_) | Self::Cgroup(_) | Self::Container(_))
    }

    /// What a recording calls the service, if not by its program: many containers run "java".
    pub fn service_name(&self, found: &[Process]) -> Option<String> {
        let Self::Container(query) = self else { return None };
        Some(query.service_name(found.first()?.pid)).filter(|name| !name.is_empty())
    }
}

fn pid(stat: &Stat) -> u32 {
    stat.pid.cast_unsigned()
}

fn still_running(found: Vec<Stat>) -> Vec<Process> {
    found.iter().filter_map(|stat| Process::open(pid(stat)).ok()).collect()
}

pub(super) fn listed(candidates: impl IntoIterator<Item = String>) -> String {
    let mut candidates: Vec<_> = candidates.into_iter().collect();
    if let Some(more @ 1..) = candidates.len().checked_sub(CANDIDATES) {
        candidates.truncate(CANDIDATES);
        candidates.push(format!("and {more} more"));
    }
    candidates.join(", ")
}

fn command_line(stat: &Stat) -> String {
    let line = process::arguments(pid(stat)).join(" ");
    if line.trim().is_empty() { stat.comm.clone() } else { line.trim().to_owned() }
}

fn described(stat: &Stat) -> String {
    format!("{} ({})", stat.pid, command_line(stat).chars().take(60).collect::<String>())
}

/// A server and its workers are one match; unrelated processes of one name are ambiguous.
fn by_name(name: &str) -> Result<Vec<Stat>> {
    let is_named = |stat: &Stat| process::names(stat).any(|known| known == name);
    let (found, mut others): (Vec<_>, Vec<_>) = process::all().into_iter().partition(is_named);
    let roots = found.iter().filter(|child| !found.iter().any(|parent| parent.pid == child.ppid));
    match roots.count() {
        1 => Ok(found),
        0 => {
            // Our own command line holds the name, and so may those of the shells that ran us.
            let parent = |stat: &Stat| process::stat(stat.ppid.cast_unsigned());
            let ours: Vec<_> = std::iter::successors(process::stat(std::process::id()), parent)
                .map(|it| it.pid)
                .collect();
            let wanted = name.to_lowercase();
            let alike = |stat: &&Stat| {
                let comm = stat.comm.to_lowercase();
                command_line(stat).to_lowercase().contains(&wanted)
                    || comm.contains(&wanted)
                    || comm.len() > 3 && wanted.contains(&comm)
            };
            others.retain(|stat| !ours.contains(&stat.pid));
            let mut candidates = listed(others.iter().filter(alike).map(described));
            if candidates.is_empty() {
                others.sort_by_key(|stat| std::cmp::Reverse(stat.rss));
                candidates = format!("the largest are {}", listed(others.iter().map(described)));
            }
            Err(NotRunning(format!("no process is named {name}; pick one with -p: {candidates}"))
                .into())
        }
        _ => bail!(
            "several unrelated processes are named {name}; pick one or more with -p: {}",
            listed(found.iter().map(described))
        ),
    }
}

/// Whoever writes a pidfile chooses what memleak reads, so they may name only their own process.
fn by_pidfile(path: &Path) -> Result<Process> {
    let shown = path.display();
    let (pid, owner) = read_pidfile(path)?;
    let process = Process::open(pid).with_context(|| format!("the pidfile {shown} is no use"))?;
    // A stale file whose PID was reused looks the same, so the service may yet come back.
    ensure!(
        trusted(owner) || process.user() == Some(owner),
        NotRunning(format!(
            "the pidfile {shown} belongs to user {owner}, but process {pid} does not; \
             if that is the process you mean, use -p {pid}"
        ))
    );
    Ok(process)
}

/// The PID in the file, and the file's owner. The file may be the target's to write, so its text is
/// never shown.
fn read_pidfile(path: &Path) -> Result<(u32, u32)> {
    let shown = path.display();
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => {
            bail!(NotRunning(format!("there is no pidfile {shown}; is the service running?")))
        }
        result => {
            std::fs::File::from(result.with_context(|| format!("cannot open the pidfile {shown}"))?)
        }
    };
    let status = handle.metadata()?;
    ensure!(
        status.is_file(),
        "the pidfile {shown} is not a regular file; name the file itself, or use -p"
    );
    let mut text = Vec::new();
    memleak_process::procfs::code::reopen(&handle)
        .and_then(|file| file.take(64).read_to_end(&mut text))
        .with_context(|| format!("cannot read the pidfile {shown}"))?;
    let text = String::from_utf8_lossy(&text);
    // Some, like PostgreSQL's, go on after the first line.
    match text.trim_start_matches('\u{feff}').trim().lines().next() {
        None => bail!(NotRunning(format!("the pidfile {shown} is empty; is the service running?"))),
        Some(line) => line
            .trim()
            .parse()
            .ok()
            .map(|pid| (pid, status.uid()))
            .with_context(|| format!("the pidfile {shown} does not begin with a PID; use -p")),
    }
}

/// The processes with a cgroup that `matches`; if there are none, the error lists `candidate`s.
fn in_cgroups(
    what: String,
    matches: impl Fn(&Path) -> bool,
    candidate: impl Fn(&Path) -> Option<String>,
) -> Result<Vec<Stat>> {
    let all: Vec<_> =
        process::all().into_iter().map(|stat| (cgroup::paths(pid(&stat)), stat)).collect();
    let (found, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(paths, _)| paths.iter().any(|path| matches(path)));
    if found.is_empty() {
        let names: std::collections::BTreeSet<_> =
            others.iter().flat_map(|(paths, _)| paths).filter_map(|path| candidate(path)).collect();
        let names = if names.is_empty() { "none; use -p or --name".into() } else { listed(names) };
        bail!(NotRunning(format!("no process runs in {what}; those in use: {names}")));
    }
    Ok(found.into_iter().map(|(_, stat)| stat).collect())
}

fn by_unit(unit: &str) -> Result<Vec<Stat>> {
    let unit = if cgroup::is_unit(unit) { unit.to_owned() } else { format!("{unit}.service") };
    let systemd = Systemd::find();
    in_cgroups(
        format!("the system's unit {unit} (--cgroup picks a user's or a container's)"),
        |path| systemd.units(path).contains(&unit),
        |path| systemd.units(path).pop(),
    )
}

/// Takes a directory of a mounted hierarchy, or a path as `/proc/PID/cgroup` shows it.
fn by_cgroup(path: &Path) -> Result<Vec<Stat>> {
    if path.join("cgroup.procs").is_file() {
        let mut members = Vec::new();
        add_members(path, &mut members);
        let mut found = process::all();
        found.retain(|stat| members.contains(&pid(stat)));
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let wanted = Path::new("/").join(path);
    in_cgroups(
        format!("the cgroup {}", path.display()),
        |path| path.starts_with(&wanted),
        |path| Some(path.display().to_string()),
    )
}

fn add_members(directory: &Path, members: &mut Vec<u32>) {
    let listed = read_lossy(&directory.join("cgroup.procs")).unwrap_or_default();
    members.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()));
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_members(&entry.path(), members);
        }
    }
}
