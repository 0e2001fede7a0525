//! Describing a process's code to the probes, and probing its allocators.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use memleak_common::cookie::Role;
use memleak_common::process::{AddressSpace, AddressSpaceId, Mapping};
use memleak_common::stack::ModuleId;
use memleak_process::clock::monotonic_now;
use memleak_process::memory::LiveMemory;
use memleak_process::procfs::code::{self, Code, CodeKind};
use memleak_process::procfs::{Access, Process};
use memleak_process::sync::lock;
use memleak_report::model::FileDiagnostic;

use super::layouts::{Layout, Layouts};
use super::modules::{MappedFile, Modules};
use super::probes::Probes;
use crate::bpf::BpfMaps;
use crate::bpf::features::with_sudo;

/// One address space, as it was last described.
pub struct Described {
    pub space_id: AddressSpaceId,
    pub layout: Option<Arc<Layout>>,
    pub files: Vec<Arc<MappedFile>>,
    /// The thread that its probes are attached by, once they all are.
    pub anchor: Option<NonZeroU32>,
    /// A library may have been loaded and unloaded again between two readings.
    pub missed_loads: bool,
    /// How many readings have found code that was not known before.
    pub finds: u64,
    /// The readings since the last find, or since the loader was last seen at rest.
    pub idle_readings: u32,
    /// The loader's count at the last reading, and the time of that reading.
    pub last_read: Option<(u32, u64)>,
    /// Its entry in the probes' table of interpreters, or 0 if that cannot be walked.
    pub interpreter: Option<u32>,
    jit: Option<ModuleId>,
}

impl Described {
    pub fn new(space_id: AddressSpaceId) -> Self {
        Self {
            space_id,
            layout: None,
            files: Vec::new(),
            anchor: None,
            missed_loads: false,
            finds: 0,
            idle_readings: 0,
            last_read: None,
            interpreter: None,
            jit: None,
        }
    }

    /// Takes in a layout that was read when the loader's count was `loads`.
    fn update(&mut self, layout: Arc<Layout>, loads: u32) {
        let earlier = self.layout.as_deref();
        if earlier.is_none_or(|earlier| layout.adds_to(earlier)) {
            (self.finds, self.idle_readings) = (self.finds + 1, 0);
        } else {
            self.idle_readings += 1;
        }
        // The loader reports before and after each change, and a reading can fall in between.
        if let (Some(earlier), Some((before, _))) = (earlier, self.last_read) {
            self.missed_loads |=
                loads.wrapping_sub(before) as usize > 2 * layout.changes_since(earlier) + 2;
        }
        (self.layout, self.last_read) = (Some(layout), Some((loads, monotonic_now())));
    }

    pub fn modules(&self) -> impl Iterator<Item = ModuleId> {
        let unloaded = self.layout.iter().flat_map(|layout| &layout.unloaded);
        let files = self.files.iter().map(|file| file.module);
        files.chain(unloaded.map(|mapping| mapping.module)).chain(self.jit)
    }
}

pub struct AddressSpaces {
    pub maps: Arc<BpfMaps>,
    pub modules: Modules,
    pub layouts: Layouts,
    pub probes: Arc<Mutex<Probes>>,
    /// Every allocator that has been probed.
    pub allocators: BTreeSet<&'static str>,
    /// Whether the probes have the code that walks an interpreter's frames.
    pub walks_interpreters: bool,
}

impl AddressSpaces {
    /// Reads the process's mappings again. A library can arrive before the probe on the loader is
    /// in place, so it goes on until a reading brings no new file.
    pub fn refresh(&mut self, process: &Process, described: &mut Described) -> Result<()> {
        for _ in 0..4 {
            let before = described.files.clone();
            self.read(process, described)?;
            let is_new = |file| !before.iter().any(|known| Arc::ptr_eq(known, file));
            let has_loader = |file: &MappedFile| {
                file.discovery.probes.iter().any(|probe| probe.cookie.role == Role::Loader)
            };
            if !described.files.iter().any(|file| is_new(file) && has_loader(file)) {
                break;
            }
        }
        Ok(())
    }

    fn read(&mut self, process: &Process, described: &mut Described) -> Result<()> {
        let (pid, space_id) = (process.pid, described.space_id);
        // Read before the mappings, so that a load in between leaves them marked as stale.
        let Some(loads) = self.loads(pid, space_id)? else { return Ok(()) };
        let tid = process.live_thread().with_context(|| format!("process {pid} is exiting"))?;
        let access = Access::of(pid).map_err(|error| explain_denial(error, pid))?;
        let code = code::list(tid)
            .with_context(|| format!("cannot read the mappings of process {pid}"))?;

        let (mut mappings, mut files) = (Vec::<Mapping>::new(), Vec::<Arc<MappedFile>>::new());
        for code in &code {
            let file = self.modules.file(code, tid, &access);
            if let Some((mapping, file)) =
                file.and_then(|file| Some((file_mapping(code, &file)?, file)))
            {
                mappings.push(mapping);
                if !files.iter().any(|known| Arc::ptr_eq(known, &file)) {
                    files.push(file);
                }
                continue;
            }
            // A library that was unloaded during this reading is no JIT's code.
            if matches!(&code.origin, CodeKind::File { path, .. } if !code::is_shared_memory(path))
                && (code.find_file(tid).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
                    || self.loads(pid, space_id)? != Some(loads))
            {
                continue;
            }
            let module = match described.jit {
                Some(module) => module,
                None => *described.jit.insert(self.modules.jit(&access)?),
            };
            match mappings.last_mut() {
                Some(last) if last.module == module && last.end == code.addresses.start => {
                    last.end = code.addresses.end
                }
                _ => mappings.push(bare_mapping(code, module)),
            }
        }
        // After an exec or an exit in between, those were another program's mappings.
        if self.loads(pid, space_id)?.is_none() {
            return Ok(());
        }

        if described.interpreter.is_none() {
            described.interpreter = self.describe_interpreter(pid, space_id, &files, &mappings);
        }
        let layout = self.layouts.publish(mappings, described.layout.as_deref())?;
        described.update(layout.clone(), loads);
        let anchor = described.anchor.map_or(0, NonZeroU32::get);
        let space = AddressSpace {
            layout: layout.id,
            mappings: layout.mappings.len() as u32,
            unloaded: layout.unloaded.len() as u32,
            loads,
            anchor,
            interpreter: described.interpreter.unwrap_or(0),
        };
        self.maps.address_spaces.insert(&space_id, &space)?;
        described.files = files;
        let probed = (described.files.iter())
            .filter(|file| !file.discovery.probes.is_empty() || !file.object_probes().is_empty());
        lock(&self.probes).set(space_id, pid, tid, probed.cloned().collect())?;
        self.maps.address_spaces.insert(&space_id, &AddressSpace { anchor: tid.get(), ..space })?;
        described.anchor = Some(tid);
        self.allocators.extend(described.files.iter().flat_map(|file| &file.discovery.allocators));
        Ok(())
    }

    /// `None` if there is no interpreter so far.
    fn describe_interpreter(
        &mut self,
        pid: u32,
        space_id: AddressSpaceId,
        files: &[Arc<MappedFile>],
        mappings: &[Mapping],
    ) -> Option<u32> {
        let (file, interpreter) =
            files.iter().find_map(|it| Some((it, it.interpreter.as_ref()?)))?;
        let bias = mappings.iter().find(|mapping| mapping.module == file.module)?.bias;
        let described = match self.walks_interpreters {
            true => interpreter.describe(&LiveMemory::open(pid).ok()?, bias).transpose()?,
            false => Err("It was loaded after memleak attached, so attach again".into()),
        };
        match described {
            Ok(it) => self.maps.interpreters.insert(&space_id.0, &it).ok().map(|()| space_id.0),
            Err(reason) => {
                self.modules
                    .note(FileDiagnostic::NoSourceFrames { path: file.path.clone(), reason });
                Some(0)
            }
        }
    }

    /// If the loader has run since the mappings were last read, the time of that reading.
    pub fn stale_since(&self, pid: u32, described: &Described) -> Option<u64> {
        let (read, time) = described.last_read?;
        (self.loads(pid, described.space_id).ok()?? != read).then_some(time)
    }

    /// `None` if the process is no longer in that address space.
    fn loads(&self, pid: u32, space_id: AddressSpaceId) -> Result<Option<u32>> {
        let now = self.maps.processes.get(&pid)?;
        Ok(now.filter(|now| now.space_id == space_id).map(|now| now.loads))
    }

    pub fn retire(&mut self, space_id: AddressSpaceId) {
        lock(&self.probes).remove(space_id);
        let _ = self.maps.address_spaces.remove(&space_id);
        let _ = self.maps.interpreters.remove(&space_id.0);
    }
}

fn explain_denial(error: anyhow::Error, pid: u32) -> anyhow::Error {
    match error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => {
            anyhow!(
                "looking into process {pid} needs root (it lacks CAP_SYS_PTRACE); run: {}",
                with_sudo()
            )
        }
        _ => error,
    }
}

fn bare_mapping(code: &Code, module: ModuleId) -> Mapping {
    let (start, end) = (code.addresses.start, code.addresses.end);
    Mapping { start, end, bias: 0, mark_address: 0, mark: 0, rows: 0, module, _pad: 0 }
}

fn file_mapping(code: &Code, file: &MappedFile) -> Option<Mapping> {
    let bias = file.binary.bias(code.addresses.start, code.file_offset)?;
    let (mark_address, mark) =
        file.binary.mark().map_or((0, 0), |(address, mark)| (address.wrapping_add(bias), mark));
    Some(Mapping { bias, mark_address, mark, rows: file.rows, ..bare_mapping(code, file.module) })
}
