//! Runs blazesym in a short-lived child process.
//!
//! blazesym maps its input, so a truncation is a SIGBUS; it inflates sections of any size; and it
//! opens whatever path a file names as its debug link. A child can be limited, shut away from the
//! file system, left without privileges and killed, and its memory goes back to the host after each
//! lookup.

mod privileges;

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::debug_files::DebugFiles;
use super::lookup::{self, Place};
use crate::elf::Sections;
use crate::procfs::limit::limit;

/// The hidden subcommand that calls [`serve`].
pub const SUBCOMMAND: &str = "symbolize";

const MAX_TIME: Duration = Duration::from_secs(20);
const MAX_MEMORY: u64 = 1 << 30;
/// If memleak's own memory limit is this full, the child gets only half of what is left. The target
/// may be under the same limit, and must not be killed for the sake of names.
const NEARLY_FULL: f64 = 0.8;
const MAX_ANSWER: u64 = 256 << 20;
/// How long to wait before each further try at starting the child.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(200)];

/// The host had no process, descriptor or memory to spare. That says nothing about the files.
#[derive(Debug)]
pub struct NotStarted(io::Error);

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot start a process: {}", self.0)
    }
}

impl std::error::Error for NotStarted {}

#[derive(Serialize, Deserialize)]
enum Request {
    Kernel { addresses: Vec<u64> },
    Files { confined: bool, tables: Vec<PathBuf>, dwarf: Option<PathBuf>, offsets: Vec<u64> },
}

pub fn in_kernel(addresses: &[u64]) -> Result<Vec<Place>> {
    ask(&Request::Kernel { addresses: addresses.to_vec() }, &[])
}

pub fn in_files(files: &DebugFiles, with_dwarf: bool, offsets: &[u64]) -> Result<Vec<Place>> {
    // A confined child's root is its own /proc/self/fd: the files that it was given, and no more.
    let confined =
        rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_CHROOT);
    let directory = if confined { "" } else { "/proc/self/fd" };
    let mut given = Vec::new();
    let mut give = |file: &File| {
        given.push(file.as_raw_fd());
        format!("{directory}/{}", file.as_raw_fd())
    };

    let separate = files.separate.as_ref().map(|found| &found.file);
    let tables =
        separate.into_iter().chain([&*files.module]).map(|file| give(file).into()).collect();
    let (copy, shared_copy);
    let dwarf = if !with_dwarf {
        None
    } else if confined && files.shared.is_none() {
        Some(give(files.richest()).into())
    } else {
        let sections = Sections::read(files.richest()).context("it is not an ELF file")?;
        // The child opens this one only after it has given up its privileges.
        let path = match files.shared.as_ref().map(|found| &found.file) {
            Some(file) if file.metadata()?.mode() & 0o444 != 0o444 => {
                let shared = Sections::read(file).context("its dwz file is not an ELF file")?;
                shared_copy = shared.relinked(None)?;
                Some(give(&shared_copy))
            }
            file => file.map(&mut give),
        };
        let link = sections.shared_link();
        copy = sections.relinked(path.as_deref().zip(link.as_ref().map(|(_, id)| &id[..])))?;
        Some(give(&copy).into())
    };
    ask(&Request::Files { confined, tables, dwarf, offsets: offsets.to_vec() }, &given)
}

/// Starts a child that inherits `files`, and returns it with the socket to it.
fn start(files: &[RawFd]) -> io::Result<(Child, UnixStream)> {
    let files = files.to_vec();
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("memleak").arg(SUBCOMMAND).stderr(Stdio::null());
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
    // Ctrl-C goes to the terminal's whole group, and asks for a last report with names.
    command.process_group(0);
    // SAFETY: the closure makes only system calls, on descriptors that the caller keeps open.
    unsafe {
        command.pre_exec(move || {
            let inherit =
                |&fd| rustix::io::fcntl_setfd(BorrowedFd::borrow_raw(fd), FdFlags::empty());
            Ok(files.iter().try_for_each(inherit)?)
        });
    }
    Ok((command.spawn()?, ours))
}

fn ask(request: &Request, files: &[RawFd]) -> Result<Vec<Place>> {
    let tight = limit(std::process::id()).filter(|limit| limit.used_share() >= NEARLY_FULL);
    match tight.map(|limit| limit.free_bytes / 2).filter(|&memory| memory < MAX_MEMORY) {
        None => ask_within(MAX_MEMORY, request, files),
        Some(memory) => ask_within(memory, request, files)
            .map_err(|_| NotStarted(io::ErrorKind::OutOfMemory.into()).into()),
    }
}

fn ask_within(memory: u64, request: &Request, files: &[RawFd]) -> Result<Vec<Place>> {
    let started = RETRY_DELAYS.into_iter().fold(start(files), |started, delay| {
        started.or_else(|_| {
            std::thread::sleep(delay);
            start(files)
        })
    });
    let (mut child, mut ours) = started.map_err(NotStarted)?;

    let mut answer = Vec::new();
    let exchange = (|| {
        ours.set_write_timeout(Some(MAX_TIME))?;
        ours.set_read_timeout(Some(MAX_TIME))?;
        ours.write_all(&serde_json::to_vec(&(memory, request))?)?;
        ours.shutdown(Shutdown::Write)?;
        (&ours).take(MAX_ANSWER).read_to_end(&mut answer)
    })();
    // Without CAP_KILL this fails once the child is another user's. Its own alarm then ends it.
    let _ = child.kill();
    // A child that waits for a hung file system cannot be reaped until that answers.
    let _ = std::thread::Builder::new().spawn(move || child.wait());

    let late = exchange.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    ensure!(!late, "it took more than {} s", MAX_TIME.as_secs());
    let answer: Result<_, String> =
        serde_json::from_slice(&answer).ok().context("it is damaged or too large")?;
    answer.map_err(anyhow::Error::msg)
}

/// The child's side: one request on stdin, its answer on stdout.
pub fn serve() -> Result<()> {
    let (memory, request) = serde_json::from_reader(io::stdin().lock())?;
    let answer = answer(memory, request).map_err(|error| error.root_cause().to_string());
    let mut stdout = io::stdout().lock();
    stdout.write_all(&serde_json::to_vec(&answer)?)?;
    Ok(stdout.flush()?)
}

fn answer(memory: u64, request: Request) -> Result<Vec<Place>> {
    // The time limits end a child whose parent was killed, or may not kill it.
    // SAFETY: setting an alarm touches no memory.
    unsafe { libc::alarm(MAX_TIME.as_secs() as u32 + 1) };
    let limits =
        [(Resource::Data, memory), (Resource::Cpu, MAX_TIME.as_secs()), (Resource::Core, 0)];
    for (resource, limit) in limits {
        let limit = Some(rustix::process::getrlimit(resource).maximum.unwrap_or(limit).min(limit));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // If the host runs out of memory, this process should go before the target. Where /proc is
    // read-only, the limit above has to do.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    match request {
        Request::Kernel { addresses } => {
            let kernel = lookup::KernelSymbols::open()?;
            privileges::drop_all()?;
            kernel.look_up(&addresses)
        }
        Request::Files { confined, tables, dwarf, offsets } => {
            if confined {
                std::os::unix::fs::chroot("/proc/self/fd")?;
                std::env::set_current_dir("/")?;
            }
            let files = lookup::Files::open(&tables, dwarf.as_deref());
            privileges::drop_all()?;
            files.look_up(&offsets)
        }
    }
}
