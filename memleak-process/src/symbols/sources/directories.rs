//! The debug files under `--debug-dir`, whatever their names.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::build_id_of;
use crate::elf::Sections;
use crate::symbols::debug_files::{DebugFile, Detail};
use crate::sync::lock;

/// A recorder outlives deployments, so after this long a build that is missing is sought again.
const INDEX_LIFE: Duration = Duration::from_secs(300);

pub struct Directories {
    roots: Vec<PathBuf>,
    index: Mutex<Option<Index>>,
}

struct Index {
    made: Instant,
    paths: HashMap<Vec<u8>, Vec<PathBuf>>,
}

impl Directories {
    /// A root may also be a single file.
    pub fn open(roots: &[PathBuf]) -> Result<Self> {
        for root in roots {
            let context = || format!("cannot read --debug-dir {}", root.display());
            if root.metadata().with_context(context)?.is_dir() {
                root.read_dir().with_context(context)?;
            } else {
                ensure!(
                    build_id_of(&open(root).with_context(context)?).is_some(),
                    "--debug-dir {} is neither a directory nor an ELF file with a build id; \
                     if it is a package or an archive, unpack it first",
                    root.display()
                );
            }
        }
        Ok(Self { roots: roots.to_vec(), index: Mutex::default() })
    }

    pub fn find(&self, build_id: &[u8]) -> Option<DebugFile> {
        let mut index = lock(&self.index);
        let known = index.as_ref().and_then(|index| index.find(build_id));
        if known.is_some() || index.as_ref().is_some_and(|it| it.made.elapsed() < INDEX_LIFE) {
            return known;
        }
        index.insert(Index::of(&self.roots)).find(build_id)
    }
}

impl Index {
    fn of(roots: &[PathBuf]) -> Self {
        let mut paths = HashMap::<_, Vec<_>>::new();
        let entries = roots.iter().flat_map(|root| WalkDir::new(root).follow_links(true)).flatten();
        for entry in entries.filter(|entry| entry.file_type().is_file()) {
            if let Some(build_id) = open(entry.path()).ok().as_ref().and_then(build_id_of) {
                paths.entry(build_id).or_default().push(entry.into_path());
            }
        }
        Self { made: Instant::now(), paths }
    }

    /// A file may have been replaced since it was listed, so its build id is read again.
    fn find(&self, build_id: &[u8]) -> Option<DebugFile> {
        let paths = self.paths.get(build_id)?.iter();
        let files =
            paths.filter_map(|it| Some(DebugFile { file: open(it).ok()?, path: it.clone() }));
        files
            .filter(|found| build_id_of(&found.file).as_deref() == Some(build_id))
            .max_by_key(|found| Detail::of(&found.file))
            .filter(|found| Detail::of(&found.file) > Detail::Exported || has_strings(&found.file))
    }
}

/// A file of dwz's may have nothing else.
fn has_strings(file: &File) -> bool {
    Sections::read(file).is_some_and(|sections| sections.has(".debug_str"))
}

/// Opening a FIFO would otherwise block.
fn open(path: &Path) -> std::io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}
