//! From settings and processes to a tracer that is attached.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use aya_log::EbpfLogger;
use memleak_common::stack::{ModuleId, View};
use memleak_process::elf::{self, ProbeOptions};
use memleak_process::procfs::{Process, process};
use memleak_process::symbols::{ModuleKind, Symbols};
use memleak_process::sync::lock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Hooks, Tracer};
use crate::attach::{AddressSpaces, Layouts, Modules, Probes};
use crate::bpf::{BpfMaps, LinkKind, Ring, Settings, features, hazards, hooks};
use crate::processes::{ProcessManager, Traced};
use crate::regions::{RegionFeed, Regions};

impl Tracer {
    /// `processes` is empty when the kernel is traced.
    pub fn start(settings: &Settings, processes: Vec<Process>) -> Result<Self> {
        // Each probe and each mapped file takes a descriptor.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let tracer = Self::load(settings)?;
        if settings.wants(View::Kernel) {
            tracer.symbols.add_module(ModuleId::KERNEL, ModuleKind::Kernel);
            let hooks = if settings.percpu { hooks::PERCPU } else { hooks::SLABS_AND_PAGES };
            hooks::attach(&mut lock(&tracer.hooks).ebpf, hooks)?;
            return Ok(tracer);
        }
        hooks::attach(&mut lock(&tracer.hooks).ebpf, hooks::LIFE)?;
        tracer.adopt(settings, processes)?;
        // An exec meanwhile has left the new program undescribed.
        lock(&tracer.manager).drain_events();
        let no_allocator =
            settings.wants(View::Heap) && tracer.views().is_empty() && !settings.wants_regions();
        tracer.trace_regions(if no_allocator { &View::ALL } else { &settings.views })?;
        lock(&tracer.hooks).regions_unasked = no_allocator;
        // What the target gained while the probes were being placed is not part of the window.
        lock(&tracer.manager).traced.iter_mut().for_each(Traced::reset_usage);
        Ok(tracer)
    }

    fn load(settings: &Settings) -> Result<Self> {
        let (maps, mut ebpf) = BpfMaps::load(settings)?;
        let (maps, symbols) = (Arc::new(maps), Arc::new(Symbols::start()));
        let mut ring = |name| ebpf.take_map(name).with_context(|| format!("no eBPF map {name}"));
        let (events, calls) = (Ring::new(ring("LIFE_EVENTS")?)?, Ring::new(ring("CALLS")?)?);
        let regions = Arc::new(Mutex::new(RegionFeed {
            maps: maps.clone(),
            calls: Ring::new(ring("MAPPING_CALLS")?)?,
            regions: Regions::new(&[]),
            faults: false,
            active: false,
        }));

        let return_probes =
            settings.probe_options.return_probes && hazards::return_probe_hazard().is_none();
        let probe_options = settings
            .wants(View::Heap)
            .then(|| ProbeOptions { return_probes, ..settings.probe_options.clone() });
        let kind = if probe_options.is_some() { link_kind(settings)? } else { LinkKind::Perf };
        let probes = Arc::new(Mutex::new(Probes::new(maps.clone(), kind)));
        let spaces = AddressSpaces {
            maps: maps.clone(),
            modules: Modules::new(
                maps.clone(),
                symbols.clone(),
                probe_options,
                settings.object.clone(),
            ),
            layouts: Layouts::new(maps.clone()),
            probes: probes.clone(),
            allocators: Default::default(),
            walks_interpreters: settings.interpreters,
        };
        let views =
            [View::Heap, View::Kernel].into_iter().filter(|&view| settings.wants(view)).collect();
        Ok(Self {
            manager: Mutex::new(ProcessManager::new(spaces, events, regions.clone())),
            log: Mutex::new(EbpfLogger::init(&mut ebpf)?),
            hooks: Mutex::new(Hooks {
                ebpf,
                views,
                wanted_syscalls: settings.syscall_hooks,
                syscalls: None,
                regions_unasked: false,
            }),
            calls: Mutex::new(calls),
            maps,
            symbols,
            health: Default::default(),
            probes,
            regions,
        })
    }

    fn adopt(&self, settings: &Settings, processes: Vec<Process>) -> Result<()> {
        let mut manager = lock(&self.manager);
        let pids: Vec<_> = processes.iter().map(|process| process.pid).collect();
        for process in processes {
            if let Some(tid) = process.live_thread() {
                elf::check_program(tid)
                    .with_context(|| format!("cannot trace process {}", process.pid))?;
            }
            manager.adopt(process)?;
        }
        if settings.follow {
            manager.adopt_descendants();
        } else {
            manager.gaps.untraced_children = process::descendants(&pids).len() as u64;
        }
        if settings.wants(View::Heap) {
            check_overrides(settings, &manager)?;
        }
        Ok(())
    }
}

fn link_kind(settings: &Settings) -> Result<LinkKind> {
    let Some(kind) = settings.link else {
        return Ok(features::best_link().ok_or_else(|| {
            features::NoProbes(
                "this kernel has no uprobes (CONFIG_UPROBE_EVENTS); try --mode faults".into(),
            )
        })?);
    };
    ensure!(
        features::supports(kind),
        "this kernel has no working link of that kind; leave out --link"
    );
    Ok(kind)
}

/// What the user named must exist, or the report would be empty for no visible reason.
fn check_overrides(settings: &Settings, manager: &ProcessManager) -> Result<()> {
    let files = || manager.traced.iter().flat_map(|traced| &traced.described.files);
    let probed = |name: &str| {
        files().flat_map(|file| &file.discovery.probes).any(|probe| probe.function == name)
    };
    let hint = "`memleak doctor -p PID` lists the allocators that it has";
    if let Some(name) =
        settings.probe_options.pools.iter().flat_map(|pool| pool.names()).find(|name| !probed(name))
    {
        let why = manager
            .spaces
            .modules
            .diagnostics
            .iter()
            .find(|it| it.untraced_function() == Some(name));
        bail!(
            "--pool: {}",
            why.map(ToString::to_string).unwrap_or(format!(
                "the target has no function {name}; give its symbol as `nm` shows it"
            ))
        );
    }
    match (&settings.object, &settings.probe_options.prefix) {
        _ if !manager.spaces.allocators.is_empty() => Ok(()),
        (Some(object), _) => {
            bail!("-O: the target has no allocator in {}; {hint}", object.display())
        }
        (_, Some(prefix)) => bail!("-S: the target has no function {prefix}malloc; {hint}"),
        (None, None) => Ok(()),
    }
}
