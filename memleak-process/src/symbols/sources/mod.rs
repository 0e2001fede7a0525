//! The further places that the user has named for debug files. All of them go by build id alone.

mod cache;
mod debuginfod;
mod directories;

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;

use self::debuginfod::Client;
use self::directories::Directories;
use super::debug_files::{DebugFile, Detail};
use crate::elf::Sections;

/// Tells the user of trouble that does not stop the command.
pub type Warn = fn(&str);

/// Frames, holders and probes are named on several threads, and all have the same sources.
static SOURCES: OnceLock<DebugSources> = OnceLock::new();

pub struct DebugSources {
    directories: Directories,
    debuginfod: Option<Client>,
}

impl DebugSources {
    /// `debuginfod` says whether to ask the servers that the environment names.
    pub fn open(directories: &[PathBuf], debuginfod: bool, warn: Warn) -> Result<Self> {
        Ok(Self {
            directories: Directories::open(directories)?,
            debuginfod: debuginfod.then(|| Client::from_environment(warn)).transpose()?,
        })
    }

    /// Has every later search for a debug file end here. Only the first call counts.
    pub fn install(self) {
        let _ = SOURCES.set(self);
    }

    pub fn installed() -> Option<&'static Self> {
        SOURCES.get()
    }

    /// The most detailed file of this build. A server is asked only if no directory has lines.
    pub fn find(&self, build_id: &[u8]) -> Option<DebugFile> {
        let local = self.find_locally(build_id);
        if local.as_ref().is_some_and(|found| Detail::of(&found.file) == Detail::Lines) {
            return local;
        }
        self.debuginfod.as_ref().and_then(|client| client.find(build_id)).or(local)
    }

    /// The same, for those who cannot wait for a server.
    pub fn find_locally(&self, build_id: &[u8]) -> Option<DebugFile> {
        self.directories.find(build_id)
    }
}

fn build_id_of(file: &File) -> Option<Vec<u8>> {
    Sections::read(file)?.build_id().filter(|id| !id.is_empty())
}
