//! The store: `DIR/HOST/SERVICE/TIME-RUN.json.gz`, one snapshot to a file.
//!
//! Whatever is made in it is private to the owner of the directory that it is made in. So root can
//! record into a user's directory, and that user reads the snapshots without any privilege.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use memleak_report::model::{FORMAT, Snapshot};
use rustix::fs::{self, AtFlags, Dir, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use crate::output::file::{self, Readers};

/// The end of the window, in UTC. Names sort by time, and have no colon for `scp` to trip over.
const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";
const ENDING: &str = ".json.gz";
/// A temporary file this old was left by a run that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

pub struct Store {
    root: PathBuf,
    /// For how long snapshots are kept; for ever if `None`.
    keep: Option<Duration>,
}

impl Store {
    /// Makes the directory if need be, and checks that it can be written to.
    pub fn open(root: PathBuf, keep: Option<Duration>) -> Result<Self> {
        (directory(&root).and_then(|_| file::check_replaceable(&root.join(ENDING))))
            .with_context(|| format!("cannot write to the store {}", root.display()))?;
        Ok(Self { root, keep })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of a snapshot's host and service.
    fn service_dir(&self, snapshot: &Snapshot) -> PathBuf {
        self.root.join(plain_name(&snapshot.host)).join(plain_name(&snapshot.target.name))
    }

    /// Adds a snapshot, whole or not at all.
    pub fn put(&self, snapshot: &Snapshot) -> Result<PathBuf> {
        let service_dir = self.service_dir(snapshot);
        let run = xxhash_rust::xxh3::xxh3_64(snapshot.run_id.as_bytes()) as u32;
        let path =
            service_dir.join(format!("{}-{run:08x}{ENDING}", snapshot.window.end().strftime(TIME)));
        let write = || -> io::Result<()> {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&serde_json::to_vec(snapshot)?)?;
            encoder.write_all(b"\n")?;
            let directory = directory(&service_dir)?;
            hand_over(
                file::replace(&path, &encoder.finish()?, Readers::Owner)?,
                &fs::fstat(&directory)?,
            );
            // This makes the new name outlast a power cut. Not every file system offers it.
            let _ = fs::fsync(&directory);
            Ok(())
        };
        write().with_context(|| format!("cannot write a snapshot to {}", service_dir.display()))?;
        Ok(path)
    }

    /// Deletes the abandoned temporary files and the expired snapshots of one snapshot's service. A file is
    /// taken for ours only if both its name and its contents are as [`Self::put`] makes them.
    pub fn prune(&self, service: &Snapshot, now: Timestamp) -> Result<()> {
        let service_dir = self.service_dir(service);
        let older =
            |time: Timestamp, age: Duration| now.checked_sub(age).is_ok_and(|then| time < then);
        let prune = || -> io::Result<()> {
            let directory = directory(&service_dir)?;
            for entry in Dir::read_from(&directory)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                let expired = match time_in_name(name) {
                    Some(time) => {
                        self.keep.is_some_and(|keep| older(time, keep))
                            && is_snapshot(&directory, name)
                    }
                    None => {
                        temp_file_time(&directory, name).is_some_and(|time| older(time, ABANDONED))
                    }
                };
                if expired {
                    match fs::unlinkat(&directory, name, AtFlags::empty()) {
                        Ok(()) | Err(Errno::NOENT) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            Ok(())
        };
        prune().with_context(|| format!("cannot delete old snapshots in {}", service_dir.display()))
    }
}

/// Opens a directory, making it if it is missing: someone may have cleared the store meanwhile.
fn directory(path: &Path) -> io::Result<OwnedFd> {
    make_directories(path)?;
    let found = file::directory_of(&path.join(ENDING))?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(fs::openat(found, ".", flags, Mode::empty())?)
}

/// The end of the window, if this is a name that [`Store::put`] gives.
pub fn time_in_name(name: &OsStr) -> Option<Timestamp> {
    let (time, run) = name.to_str()?.strip_suffix(ENDING)?.split_once('-')?;
    if run.len() != 8 || !run.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()
}

/// A process chooses its own name, so that name must not be able to leave the store or to hide.
fn plain_name(name: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "+-.@_".contains(c) { c } else { '_' };
    let name: String = name.chars().map(safe).take(60).collect();
    if name.is_empty() || name.starts_with(['.', '-']) { format!("_{name}") } else { name }
}

fn make_directories(path: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    make_directories(parent)?;
    let parent = file::directory_of(&parent.join(name))?;
    match fs::mkdirat(&parent, name, Mode::RWXU) {
        Err(Errno::EXIST) => return Ok(()),
        made => made?,
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    hand_over(fs::openat(&parent, name, flags, Mode::empty())?, &fs::fstat(&parent)?);
    Ok(())
}

/// Gives something new to its directory's owner. Without the right to, it stays ours and private.
fn hand_over(new: impl AsFd, directory: &Stat) {
    let _ = fs::fchown(
        new,
        Some(Uid::from_raw(directory.st_uid)),
        Some(Gid::from_raw(directory.st_gid)),
    );
}

fn is_snapshot(directory: &OwnedFd, name: &OsStr) -> bool {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(file) = fs::openat(directory, name, flags, Mode::empty()) else { return false };
    let opening = format!("{{\"format\":\"{FORMAT}\"");
    let mut found = vec![0; opening.len()];
    GzDecoder::new(File::from(file)).read_exact(&mut found).is_ok() && found == opening.as_bytes()
}

/// When a temporary file of [`file::replace`] was last written, if this is one.
fn temp_file_time(directory: &OwnedFd, name: &OsStr) -> Option<Timestamp> {
    let random = name.to_str()?.strip_prefix(".memleak-")?.strip_suffix(".tmp")?;
    u64::from_str_radix(random, 16).ok().filter(|_| random.len() == 16)?;
    Timestamp::from_second(fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_mtime)
        .ok()
}

#[cfg(test)]
mod tests {
    use std::fs::{copy, write};

    use jiff::SignedDuration;
    use memleak_report::model::Window;

    use super::*;

    fn snapshot(name: &str, start: Timestamp) -> Snapshot {
        let mut snapshot =
            Snapshot { format: FORMAT.into(), host: "web-3".into(), ..Snapshot::default() };
        (snapshot.target.name, snapshot.window) = (name.into(), Window { start, seconds: 60.0 });
        snapshot
    }

    #[test]
    fn a_name_tells_when_its_window_ended_and_cannot_leave_the_store() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::open(root.path().into(), None).unwrap();
        for (name, service_dir) in
            [("api", "api"), ("../../x y", "_.._.._x_y"), ("..", "_.."), ("", "_")]
        {
            let snapshot = snapshot(name, Timestamp::UNIX_EPOCH);
            let path = store.put(&snapshot).unwrap();
            assert_eq!(path.parent().unwrap(), root.path().join("web-3").join(service_dir));
            assert_eq!(time_in_name(path.file_name().unwrap()), Some(snapshot.window.end()));
        }
    }

    #[test]
    fn pruning_takes_only_this_services_expired_snapshots_and_old_temp_files() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::open(root.path().into(), Some(Duration::from_secs(86_400))).unwrap();
        let now = Timestamp::now() + SignedDuration::from_hours(2);
        let put = |name, hours| {
            store.put(&snapshot(name, now - SignedDuration::from_hours(hours))).unwrap()
        };
        let [expired, fresh, other, impostor] =
            [put("api", 25), put("api", 23), put("db", 25), put("api", 26)];
        let [saved, temp_file] = ["incident.json.gz", ".memleak-0123456789abcdef.tmp"]
            .map(|name| fresh.with_file_name(name));
        write(&impostor, "someone else's").unwrap();
        copy(&expired, &saved).unwrap();
        write(&temp_file, "").unwrap();

        store
            .prune(&snapshot("api", now), Timestamp::now() - SignedDuration::from_hours(2))
            .unwrap();
        assert!(temp_file.exists() && expired.exists());
        store.prune(&snapshot("api", now), now).unwrap();
        assert_eq!([expired, temp_file].map(|path| path.exists()), [false; 2]);
        assert_eq!([fresh, other, impostor, saved].map(|path| path.exists()), [true; 4]);
    }
}
