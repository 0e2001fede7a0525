//! Opens files whose names the target chose, with no more rights than the target has.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::FromRead;
use procfs::process::Status;
use rustix::fs::{FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// How long a file system may take to open a file. The target may be serving it, through FUSE.
const PATIENCE: Duration = Duration::from_secs(10);

/// A process's root directory and credentials. It stays usable after the process has ended.
#[derive(Clone, Debug)]
pub struct Access(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    root: OwnedFd,
    identity: Identity,
    own_pid: u32,
    /// An open ran out of time. Its thread is still waiting, so no more are started.
    stuck: AtomicBool,
}

/// What the kernel consults when it checks a file's permissions.
#[derive(Debug, PartialEq)]
struct Identity {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    capabilities: CapabilitySet,
}

impl Access {
    pub fn of(pid: u32) -> Result<Self> {
        // A main thread that has exited has no root directory left, so any thread will do.
        let mut result = Err(io::Error::from(io::ErrorKind::NotFound).into());
        for task in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            result = Self::of_task(&task.path(), pid);
            if result.is_ok() {
                break;
            }
        }
        result.with_context(|| format!("cannot open the root directory of process {pid}"))
    }

    fn of_task(task: &Path, pid: u32) -> Result<Self> {
        let root = open_directory(&task.join("root"))?;
        let status = read_status(task)?;
        let own_pid = status.nstgid.as_ref().and_then(|pids| pids.last());
        let own_pid = own_pid.map_or(pid, |pid| pid.cast_unsigned());
        let mut identity = Identity::from(status);
        // Capabilities that were granted inside a user namespace mean nothing outside it.
        let namespace = |task: &Path| task.join("ns/user").metadata().ok().map(|ns| ns.ino());
        if namespace(task) != namespace(Path::new("/proc/self")) {
            identity.capabilities = CapabilitySet::empty();
        }
        Ok(Self(Arc::new(Inner { root, identity, own_pid, stuck: AtomicBool::new(false) })))
    }

    /// The process's PID in its own namespace.
    pub fn own_pid(&self) -> u32 {
        self.0.own_pid
    }

    pub fn uid(&self) -> u32 {
        self.0.identity.uid
    }

    /// Opens a regular file for reading. Neither `..` nor a symlink leads out of the target's root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_under(self.0.root.try_clone()?, path)
    }

    /// As [`open`](Self::open), but in memleak's own root.
    pub fn open_on_host(&self, path: &Path) -> io::Result<File> {
        self.open_under(open_directory(Path::new("/"))?, path)
    }

    fn open_under(&self, root: OwnedFd, path: &Path) -> io::Result<File> {
        if self.0.stuck.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // Credentials belong to a thread, so one that ends afterwards can give its own away.
        let (sender, receiver) = mpsc::channel();
        let (inner, path) = (self.0.clone(), path.to_owned());
        std::thread::Builder::new().name("open".into()).spawn(move || {
            sender.send(inner.identity.assume().and_then(|()| open_regular(&root, &path)))
        })?;
        receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            self.0.stuck.store(true, Ordering::Relaxed);
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

impl From<Status> for Identity {
    fn from(status: Status) -> Self {
        let reading = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
        Self {
            uid: status.fuid,
            gid: status.fgid,
            groups: status.groups,
            capabilities: CapabilitySet::from_bits_retain(status.capeff) & reading,
        }
    }
}

impl Identity {
    /// Makes this the calling thread's identity.
    fn assume(&self) -> io::Result<()> {
        let own = Self::from(read_status(Path::new("/proc/thread-self"))?);
        if own.groups != self.groups {
            let groups: Vec<_> = self.groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
            rustix::thread::set_thread_groups(&groups)?;
        }
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
        let sets = rustix::thread::capabilities(None)?;
        let effective = self.capabilities & sets.permitted;
        Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective, ..sets })?)
    }
}

/// The process chooses the name in its status file, and it need not be UTF-8.
fn read_status(task: &Path) -> io::Result<Status> {
    let text = std::fs::read(task.join("status"))?;
    Status::from_read(String::from_utf8_lossy(&text).as_bytes()).map_err(io::Error::other)
}

fn open_directory(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn open_regular(root: &OwnedFd, path: &Path) -> io::Result<File> {
    // Opening a FIFO blocks and opening a device acts, so the type is checked on a bare path first.
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let find =
        || rustix::fs::openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
    // A rename anywhere on the host makes the kernel doubt a `..` and ask for another try.
    let found =
        (0..8).map(|_| find()).find(|found| !matches!(found, Err(rustix::io::Errno::AGAIN)));
    let found = found.ok_or(io::ErrorKind::WouldBlock)??;
    if FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let link = PathBuf::from(format!("/proc/self/fd/{}", found.as_raw_fd()));
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(&link, flags, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// The access of a process that lives in `root`, with our IDs but no capabilities.
    fn confined_to(root: &Path) -> Access {
        let own = Identity::from(read_status(Path::new("/proc/self")).unwrap());
        Access(Arc::new(Inner {
            root: open_directory(root).unwrap(),
            identity: Identity { capabilities: CapabilitySet::empty(), ..own },
            own_pid: 1,
            stuck: AtomicBool::new(false),
        }))
    }

    #[test]
    fn links_stay_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("inside"), "mine").unwrap();
        symlink("/../../inside", root.path().join("in")).unwrap();
        symlink("/etc/passwd", root.path().join("out")).unwrap();
        let access = confined_to(root.path());
        assert_eq!(io::read_to_string(access.open(Path::new("/in")).unwrap()).unwrap(), "mine");
        assert_eq!(access.open(Path::new("/out")).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn only_regular_files_that_the_target_may_read_are_opened() {
        let root = tempfile::tempdir().unwrap();
        let (secret, fifo) = (root.path().join("secret"), root.path().join("fifo"));
        std::fs::write(&secret, "").unwrap();
        std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o000)).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        let access = confined_to(root.path());
        let refusal = |path| access.open(Path::new(path)).unwrap_err().kind();
        assert_eq!(refusal("secret"), io::ErrorKind::PermissionDenied);
        assert_eq!(refusal("fifo"), io::ErrorKind::InvalidInput);
        assert_eq!(refusal("/"), io::ErrorKind::InvalidInput);
    }

    #[test]
    fn a_process_knows_its_own_pid() {
        assert_eq!(Access::of(std::process::id()).unwrap().own_pid(), std::process::id());
    }
}
