//! The files that traced processes have mapped: each is read once, and its unwind table uploaded.

use std::collections::BTreeSet;
use std::fs::File;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use memleak_common::cookie::Role;
use memleak_common::process::ListKey;
use memleak_common::stack::ModuleId;
use memleak_common::unwind::{PAGE_ROWS, RowPage};
use memleak_process::elf::{Binary, Discovery, Probe, ProbeOptions};
use memleak_process::procfs::Access;
use memleak_process::procfs::code::{self, Code, CodeKind, FileIdentity};
use memleak_process::runtime::tracing::Tracing;
use memleak_process::symbols::{DebugFiles, ModuleKind, Symbols};
use memleak_report::model::{FileDiagnostic, ProbeProblem, Runtime};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromZeros;

use super::interpreter::FileInterpreter;
use super::slots::Slots;
use crate::bpf::BpfMaps;

pub struct MappedFile {
    /// As the process that first mapped it sees it.
    pub path: PathBuf,
    pub binary: Binary,
    /// Shared by all copies of one build.
    pub module: ModuleId,
    pub rows: u32,
    pub discovery: Discovery,
    pub interpreter: Option<FileInterpreter>,
}

impl MappedFile {
    /// The probes on an interpreter's objects.
    pub fn object_probes(&self) -> &[Probe] {
        self.interpreter.as_ref().map_or(&[], |interpreter| &interpreter.code.probes)
    }
}

pub struct Modules {
    maps: Arc<BpfMaps>,
    symbols: Arc<Symbols>,
    /// `None` if the heap is not traced.
    probe_options: Option<ProbeOptions>,
    object: Option<PathBuf>,
    /// `None` for a file that is not ELF, as some JITs map.
    files: FxHashMap<FileIdentity, Option<Arc<MappedFile>>>,
    /// The ids in use, and the length of each one's unwind table.
    ids: FxHashMap<ModuleId, u32>,
    last_id: u16,
    slots: Slots,
    pub diagnostics: BTreeSet<FileDiagnostic>,
}

impl Modules {
    pub fn new(
        maps: Arc<BpfMaps>,
        symbols: Arc<Symbols>,
        probe_options: Option<ProbeOptions>,
        object: Option<PathBuf>,
    ) -> Self {
        let (files, ids, slots, diagnostics) = Default::default();
        Self { maps, symbols, probe_options, object, files, ids, last_id: 0, slots, diagnostics }
    }

    pub fn count(&self) -> usize {
        self.ids.len().max(self.files.len())
    }

    /// The ELF file behind some code of the process that `tid` belongs to, if there is one.
    pub fn file(
        &mut self,
        code: &Code,
        tid: NonZeroU32,
        access: &Access,
    ) -> Option<Arc<MappedFile>> {
        let (path, found) = match &code.origin {
            CodeKind::Anonymous => return None,
            CodeKind::Vdso => (Path::new("[vdso]"), None),
            CodeKind::File { path, .. } => match code.find_file(tid) {
                Ok(found) => (path.as_path(), Some(found)),
                Err(error) => {
                    if error.kind() == std::io::ErrorKind::PermissionDenied {
                        self.note(FileDiagnostic::NoAccess(path.clone()));
                    }
                    return None;
                }
            },
        };
        let identity = found.as_ref().map_or_else(FileIdentity::default, |found| found.identity);
        if let Some(known) = self.files.get(&identity) {
            return known.clone();
        }
        let opened = found.map_or_else(code::vdso, |found| found.open()).map_err(Into::into);
        let file = opened.and_then(|file| self.read(file, path, identity, access));
        let file = file.map(Arc::new).inspect_err(|error| self.note_unreadable(path, error)).ok();
        self.files.insert(identity, file.clone());
        file
    }

    /// A module for one process's anonymous code.
    pub fn jit(&mut self, access: &Access) -> Result<ModuleId> {
        let id = self.new_id()?;
        self.symbols.add_module(id, ModuleKind::Jit { access: access.clone() });
        Ok(id)
    }

    /// Lets go of the files and modules that no process maps and no stack passes through.
    pub fn retain(&mut self, used: &FxHashSet<ModuleId>) {
        self.files.retain(|_, file| file.as_ref().is_some_and(|file| used.contains(&file.module)));
        for (id, rows) in self.ids.extract_if(|id, _| !used.contains(id)) {
            self.symbols.forget_module(id);
            for index in 0..rows.div_ceil(PAGE_ROWS as u32) {
                let _ = self.maps.rows.remove(&ListKey { list: id.0.into(), index });
            }
        }
    }

    fn read(
        &mut self,
        file: File,
        path: &Path,
        identity: FileIdentity,
        access: &Access,
    ) -> Result<MappedFile> {
        let binary = Binary::open(file)?;
        let same_build = |other: &&Arc<MappedFile>| {
            binary.build_id().is_some() && other.binary.build_id() == binary.build_id()
        };
        let (module, rows) = match self.files.values().flatten().find(same_build) {
            Some(twin) => (twin.module, twin.rows),
            None => self.register(&binary, path, access)?,
        };
        let debug_file =
            || DebugFiles::symbol_table(binary.file(), path, binary.build_id(), access);
        let mut discovery = match self
            .probe_options
            .as_ref()
            .map(|probe_options| binary.probes(probe_options, debug_file))
        {
            Some(Ok(discovery)) => discovery,
            Some(Err(error)) => Discovery {
                problems: vec![ProbeProblem::NotSearched(format!("{error:#}"))],
                ..Default::default()
            },
            None => Discovery::default(),
        };
        if self.object.as_ref().is_some_and(|object| !is_object(object, path, identity)) {
            discovery
                .probes
                .retain(|probe| matches!(probe.cookie.role, Role::Loader | Role::Throw));
            (discovery.allocators, discovery.problems, discovery.unseen) = Default::default();
        }
        discovery.diagnostics(path).for_each(|diagnostic| self.note(diagnostic));
        self.slots.assign(&mut discovery.probes);
        log::debug!(
            "{}: {rows} unwind rows, {} probe points",
            path.display(),
            discovery.probes.len()
        );
        let interpreter = self.interpreter(&binary, path);
        Ok(MappedFile { path: path.into(), binary, module, rows, discovery, interpreter })
    }

    fn interpreter(&mut self, binary: &Binary, path: &Path) -> Option<FileInterpreter> {
        let tracing = Tracing::of(Runtime::of_module(&path.to_string_lossy())?)?;
        let mut code = binary.interpreter(tracing).ok()??;
        if self.probe_options.is_none() {
            code.probes.clear();
        }
        self.slots.assign(&mut code.probes);
        Some(FileInterpreter { tracing, code })
    }

    fn register(
        &mut self,
        binary: &Binary,
        path: &Path,
        access: &Access,
    ) -> Result<(ModuleId, u32)> {
        let id = self.new_id()?;
        let (file, build_id) = (binary.file().clone(), binary.build_id().map(<[u8]>::to_vec));
        self.symbols.add_module(
            id,
            ModuleKind::File { file, path: path.into(), build_id, access: access.clone() },
        );
        let rows = self.upload_rows(id, binary).unwrap_or_else(|error| {
            self.note(FileDiagnostic::NoUnwindTable {
                path: path.into(),
                reason: format!("{error:#}"),
            });
            0
        });
        Ok((id, rows))
    }

    fn upload_rows(&mut self, id: ModuleId, binary: &Binary) -> Result<u32> {
        let rows = binary.unwind_rows()?;
        self.ids.insert(id, rows.len() as u32);
        let mut page = RowPage::new_zeroed();
        for (index, rows) in (0..).zip(rows.chunks(PAGE_ROWS)) {
            page[..rows.len()].copy_from_slice(rows);
            self.maps
                .rows
                .insert(&ListKey { list: id.0.into(), index }, &page)
                .context("the kernel's table is full")?;
        }
        Ok(rows.len() as u32)
    }

    fn new_id(&mut self) -> Result<ModuleId> {
        let ids = (self.last_id + 1..ModuleId::SOURCE.0).chain(1..=self.last_id);
        let id = ids
            .map(ModuleId)
            .find(|id| !self.ids.contains_key(id))
            .context("too many files are mapped")?;
        self.last_id = id.0;
        self.ids.insert(id, 0);
        Ok(id)
    }

    fn note_unreadable(&mut self, path: &Path, error: &anyhow::Error) {
        if !code::is_shared_memory(path) {
            self.note(FileDiagnostic::Unreadable {
                path: path.into(),
                reason: format!("{error:#}"),
            });
        }
    }

    pub fn note(&mut self, diagnostic: FileDiagnostic) {
        /// A process can map any number of broken files.
        const MAX_NOTES: usize = 20;
        if self.diagnostics.len() < MAX_NOTES {
            self.diagnostics.insert(diagnostic);
        }
    }
}

/// `--obj` takes a path, a file name, or as in bcc a library's short name: "c" for libc.so.6.
fn is_object(object: &Path, path: &Path, identity: FileIdentity) -> bool {
    let (wanted, name) =
        (object.to_string_lossy(), path.file_name().unwrap_or_default().to_string_lossy());
    let stems = [wanted.to_string(), format!("lib{wanted}")];
    let is_stem = |stem: &String| {
        name.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
    };
    object == path
        || stems.iter().any(is_stem)
        || object.metadata().is_ok_and(|file| FileIdentity::of(&file) == identity)
}
