//! One module's source of names, and the names that it has given so far.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use memleak_report::model::{self, FileDiagnostic};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::debug_files::{DebugFiles, Detail, hex};
use super::lookup::Place;
use super::perf_map::PerfMap;
use super::sandbox::NotStarted;
use super::{names, sandbox};
use crate::procfs::Access;

/// A cache larger than this keeps only what the current report needs.
const MAX_CACHED: usize = 50_000;

/// Where a module's names come from.
pub enum ModuleKind {
    /// `path` is the file's name in the target's root.
    File {
        file: Arc<File>,
        path: PathBuf,
        build_id: Option<Vec<u8>>,
        access: Access,
    },
    /// One process's anonymous code.
    Jit {
        access: Access,
    },
    Kernel,
}

pub struct Module {
    pub described: model::Module,
    /// What this module adds to a site's `id` and to its `key`.
    pub id: u64,
    pub key: u64,
    resolver: Resolver,
    /// Whether to read debug information, if there is any.
    pub lines: bool,
    places: FxHashMap<u64, Place>,
    /// Why names or lines are missing, if something went wrong.
    pub diagnostic: Option<FileDiagnostic>,
    /// The same, if it will not be tried again.
    given_up: Option<FileDiagnostic>,
}

enum Resolver {
    /// Debug files are looked for only when a frame needs them.
    Unopened {
        file: Arc<File>,
        path: PathBuf,
        build_id: Option<Vec<u8>>,
        access: Access,
    },
    Files(DebugFiles),
    Jit(PerfMap),
    Kernel,
    Unreadable,
}

impl Module {
    pub fn new(kind: ModuleKind) -> Self {
        let (path, build_id, resolver) = match kind {
            ModuleKind::File { file, path, build_id, access } => {
                let described = (path.clone(), build_id.as_deref().map(hex));
                (described.0, described.1, Resolver::Unopened { file, path, build_id, access })
            }
            ModuleKind::Jit { access } => {
                ("[jit]".into(), None, Resolver::Jit(PerfMap::new(access)))
            }
            ModuleKind::Kernel => ("[kernel]".into(), None, Resolver::Kernel),
        };
        let key = xxh3_64(names::stable_module(&path).as_bytes());
        let path = names::shown(&path.to_string_lossy());
        let id = xxh3_64(build_id.as_ref().unwrap_or(&path).as_bytes());
        let described = model::Module { path, build_id };
        Self {
            described,
            id,
            key,
            resolver,
            lines: true,
            places: FxHashMap::default(),
            diagnostic: None,
            given_up: None,
        }
    }

    pub fn perf_map(&self) -> Option<&PerfMap> {
        match &self.resolver {
            Resolver::Jit(map) => Some(map),
            _ => None,
        }
    }

    /// Whether only its exported functions have names, for lack of a symbol table or a debug file.
    pub fn is_stripped(&self) -> bool {
        matches!(&self.resolver, Resolver::Files(files) if files.detail() == Detail::Exported)
    }

    /// Whether offsets are addresses, which differ from one run to the next.
    pub fn moves(&self) -> bool {
        matches!(self.resolver, Resolver::Jit(_) | Resolver::Kernel)
    }

    pub fn place(&self, offset: u64) -> Option<&Place> {
        self.places.get(&offset)
    }

    /// Looks up those of the sorted `offsets` that are not known yet.
    pub fn resolve(&mut self, offsets: &[u64]) {
        self.diagnostic.clone_from(&self.given_up);
        if self.places.len() > MAX_CACHED {
            self.places.retain(|offset, _| offsets.binary_search(offset).is_ok());
        }
        if let Resolver::Jit(map) = &mut self.resolver
            && map.refresh()
        {
            self.places.retain(|_, place| place.symbol().is_some());
        }
        let new: Vec<_> =
            offsets.iter().copied().filter(|at| !self.places.contains_key(at)).collect();
        if new.is_empty() {
            return;
        }
        loop {
            match self.look_up(&new) {
                Ok(places) => return self.places.extend(new.into_iter().zip(places)),
                Err(error) if error.is::<NotStarted>() => {
                    let (path, reason) = (self.described.path.clone(), error.to_string());
                    self.diagnostic = Some(FileDiagnostic::NamesDelayed { path, reason });
                    return;
                }
                Err(error) => self.give_up(&error),
            }
        }
    }

    fn look_up(&mut self, offsets: &[u64]) -> Result<Vec<Place>> {
        match &self.resolver {
            Resolver::Unopened { file, path, build_id, access } => {
                let files = DebugFiles::find(file.clone(), path, build_id.as_deref(), access);
                let lines = self.lines && files.detail() == Detail::Lines;
                let places = sandbox::in_files(&files, lines, offsets);
                // The search takes threads, so it may have failed for the same reason.
                if !places.as_ref().is_err_and(|error| error.is::<NotStarted>()) {
                    (self.lines, self.resolver) = (lines, Resolver::Files(files));
                }
                places
            }
            Resolver::Files(files) => sandbox::in_files(files, self.lines, offsets),
            Resolver::Jit(map) => Ok(map.look_up(offsets)),
            Resolver::Kernel => sandbox::in_kernel(offsets),
            Resolver::Unreadable => Ok(Vec::new()),
        }
    }

    /// Gives up what failed, so that a bad file costs its time limit once and not in every report.
    fn give_up(&mut self, error: &anyhow::Error) {
        let (path, reason) = (self.described.path.clone(), names::shown(&format!("{error:#}")));
        self.given_up = Some(if self.lines && matches!(self.resolver, Resolver::Files(_)) {
            self.lines = false;
            FileDiagnostic::BadDebugInformation { path, reason }
        } else {
            self.resolver = Resolver::Unreadable;
            FileDiagnostic::BadSymbols { path, reason }
        });
        self.diagnostic.clone_from(&self.given_up);
    }
}
