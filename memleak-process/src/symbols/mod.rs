//! Names for frames.

mod debug_files;
mod interpreted;
mod lookup;
mod module;
mod names;
mod perf_map;
pub mod sandbox;
mod saved;
mod sources;
mod stripped;
mod table;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use debug_files::{DebugFiles, Detail, hex};
use memleak_common::source::SourceFrame;
use memleak_common::stack::{Frame, ModuleId};
use memleak_report::model::FileDiagnostic;
use module::Module;
pub use module::ModuleKind;
pub use perf_map::PerfMap;
use rustc_hash::{FxHashMap, FxHashSet};
pub use saved::Namer;
pub use sources::DebugSources;
pub use table::Named;

use crate::sync::lock;

/// After this long, a report leaves the remaining modules to the next one.
const MAX_TIME: Duration = Duration::from_secs(60);

/// Every module that stacks may refer to. Each frame is looked up once.
#[derive(Default)]
pub struct Symbols {
    /// Each module has its own lock, so that a slow lookup does not hold up a new mapping.
    modules: Mutex<FxHashMap<ModuleId, Arc<Mutex<Module>>>>,
}

impl Symbols {
    pub fn start() -> Self {
        Self::default()
    }

    pub fn add_module(&self, id: ModuleId, kind: ModuleKind) {
        let module = Arc::new(Mutex::new(Module::new(kind)));
        lock(&self.modules).insert(id, module);
    }

    /// Closes a module's files and drops its names.
    pub fn forget_module(&self, id: ModuleId) {
        lock(&self.modules).remove(&id);
    }

    /// Names stacks, each innermost first. The result has them in the same order.
    pub fn name(&self, stacks: &[&[Frame]]) -> Named {
        self.name_with(stacks, &|_| None)
    }

    /// The same, where `source` has the names of an interpreter's frames.
    pub fn name_with(
        &self,
        stacks: &[&[Frame]],
        source: &dyn Fn(Frame) -> Option<SourceFrame>,
    ) -> Named {
        let distinct: FxHashSet<_> = stacks.iter().copied().flatten().copied().collect();
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        for frame in distinct {
            offsets.entry(frame.module()).or_default().push(frame.offset());
        }
        let known: Vec<_> = {
            let modules = lock(&self.modules);
            offsets
                .into_iter()
                .filter_map(|(id, at)| Some((id, modules.get(&id)?.clone(), at)))
                .collect()
        };

        let started = Instant::now();
        let mut modules = BTreeMap::new();
        for (id, module, offsets) in &known {
            let mut module = lock(module);
            let mut offsets = offsets.clone();
            offsets.sort_unstable();
            offsets.dedup();
            if started.elapsed() < MAX_TIME {
                module.resolve(&offsets);
            }
            modules.insert(*id, module);
        }
        let modules = modules.iter().map(|(id, module)| (*id, &**module)).collect();
        let mut named = table::build(stacks, &modules, source);
        named.diagnostics.extend(modules.values().filter_map(|module| module.diagnostic.clone()));
        named.diagnostics.extend(missing_perf_map(&modules));
        let is_stripped = |described: &_| {
            modules.values().any(|module| module.described == *described && module.is_stripped())
        };
        named.diagnostics.extend(stripped::diagnostic(&named, is_stripped));
        named
    }
}

/// A global variable, and the module's own address of its start.
pub struct Variable {
    pub name: String,
    pub start: u64,
}

/// The variable that covers each of `offsets`, by the module's symbol tables.
pub fn variables(kind: ModuleKind, offsets: &[u64]) -> Vec<Option<Variable>> {
    let mut module = Module::new(kind);
    module.lines = false;
    module.resolve(offsets);
    let variable = |&offset: &u64| {
        let place = module.place(offset)?;
        let name = names::variable(place.symbol()?).into();
        Some(Variable { name, start: offset.checked_sub(place.offset)? })
    };
    offsets.iter().map(variable).collect()
}

fn missing_perf_map(modules: &BTreeMap<ModuleId, &Module>) -> Option<FileDiagnostic> {
    let map = modules.values().filter_map(|module| module.perf_map()).find(|map| !map.exists())?;
    let modules = modules.values().map(|module| module.described.path.clone().into()).collect();
    Some(FileDiagnostic::NoPerfMap { path: map.path(), modules })
}
