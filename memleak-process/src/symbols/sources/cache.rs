//! Downloaded debug files, kept where gdb and other debuginfod clients keep theirs.

use std::env;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::build_id_of;
use crate::symbols::debug_files::{DebugFile, hex};

/// Without a directory, a download lasts only while it is open.
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn from_environment() -> Self {
        let path = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let directory =
            path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")));
        Self(directory.filter(|directory| is_ours(directory)))
    }

    fn path(&self, build_id: &[u8]) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(hex(build_id)).join("debuginfo"))
    }

    pub fn find(&self, build_id: &[u8]) -> Option<DebugFile> {
        let path = self.path(build_id).filter(|path| path.is_file())?;
        let file = File::open(&path).ok()?;
        (build_id_of(&file)? == build_id).then_some(DebugFile { file, path })
    }

    /// A file to download into.
    pub fn temp_file(&self) -> io::Result<NamedTempFile> {
        let within = |directory: &PathBuf| {
            create(directory).and_then(|()| NamedTempFile::new_in(directory)).ok()
        };
        self.0.as_ref().and_then(within).map_or_else(NamedTempFile::new, Ok)
    }

    /// Keeps a finished download, if that is possible.
    pub fn keep(&self, download: NamedTempFile, build_id: &[u8]) -> DebugFile {
        let (file, temporary) = download.into_parts();
        let path = self.path(build_id).unwrap_or_default();
        if path.parent().is_some_and(|directory| create(directory).is_ok()) {
            let _ = temporary.persist(&path);
        }
        DebugFile { file, path }
    }
}

fn create(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// `sudo -E` keeps the user's HOME, and root's files there would break that user's own tools.
fn is_ours(directory: &Path) -> bool {
    let existing = directory.ancestors().find_map(|path| path.metadata().ok());
    let is_shared = |mode: u32| mode & libc::S_ISVTX != 0;
    existing
        .is_none_or(|it| it.uid() == rustix::process::geteuid().as_raw() || is_shared(it.mode()))
}
