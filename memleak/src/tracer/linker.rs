//! Loading the heap program for each kind of link, and attaching it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::Object;
use memleak_common::cookie::{Cookie, Role};

use super::kernel::{Kernel, OBJECT};
use super::sys::{self, LinkKind, Placement};
use crate::binary::Probe;

/// The thread that probes are attached by. They then fire in all threads of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    pub tid: NonZeroU32,
    pub kind: LinkKind,
}

/// Probes last as long as these do.
pub type Links = Vec<OwnedFd>;

pub struct Linker {
    kernel: Arc<Kernel>,
    programs: HashMap<LinkKind, OwnedFd>,
}

impl Linker {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self { kernel, programs: HashMap::new() }
    }

    /// Return probes go in before entry probes, so that no call begins without its end in sight.
    pub fn link(&mut self, file: &File, anchor: Anchor, probes: &[&Probe]) -> Result<Links> {
        let program = match self.programs.entry(anchor.kind) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => slot.insert(load(&self.kernel, anchor.kind)?),
        };
        // The held descriptor names the mapped file, whatever has become of its path.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let entries: Vec<_> =
            probes.iter().map(|probe| (probe.offset, probe.cookie.to_word())).collect();
        let returns: Vec<_> = probes
            .iter()
            .filter(|probe| probe.cookie.return_probe && anchor.kind != LinkKind::Session)
            .map(|probe| (probe.offset, Cookie { role: Role::Exit, ..probe.cookie }.to_word()))
            .collect();

        let mut links = Vec::new();
        for (sites, on_return) in [(returns, true), (entries, false)] {
            let at = Placement { path: &path, pid: anchor.tid, on_return };
            if anchor.kind == LinkKind::Perf {
                for site in sites {
                    links.push(sys::link_one(program.as_fd(), at, site)?);
                }
            } else if !sites.is_empty() {
                links.push(sys::link_many(program.as_fd(), anchor.kind, at, &sites)?);
            }
        }
        Ok(links)
    }
}

/// Closing a link waits for an RCU grace period; closed together, they wait for the same one.
pub fn close(links: Links) {
    const THREADS: usize = 32;
    let share = links.len().div_ceil(THREADS);
    let mut links = links.into_iter().peekable();
    std::thread::scope(|scope| {
        while links.peek().is_some() {
            let share: Links = links.by_ref().take(share).collect();
            if links.peek().is_some() {
                // If no thread can be had, the closure is dropped here, and its links with it.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(share));
            }
        }
    });
}

/// aya 0.14 loads uprobe programs only for perf events, so this one is relocated and loaded here.
fn load(kernel: &Kernel, kind: LinkKind) -> Result<OwnedFd> {
    let mut object = Object::parse(OBJECT)?;
    let features = aya::features().btf().context("this kernel does not accept BTF")?;
    let btf = object.fixup_and_sanitize_btf(features)?.context("the eBPF object has no BTF")?;
    let btf = sys::load_btf(&btf.to_bytes())?;

    let maps = std::mem::take(&mut object.maps);
    // Programs that share an array of tail calls must be of one kind, so each gets its own.
    let tail_calls = maps.get("NO_PROGRAMS").context("no eBPF map NO_PROGRAMS")?;
    let tail_calls = MapData::create(tail_calls.clone(), "NO_PROGRAMS", None)?;
    let descriptors = maps.iter().filter_map(|(name, map)| {
        let fd = if name == "NO_PROGRAMS" {
            tail_calls.fd().as_fd()
        } else {
            kernel.descriptors.get(name)?.as_fd()
        };
        Some((name.as_str(), fd.as_raw_fd(), map))
    });
    let sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.relocate_maps(descriptors, &sections)?;
    object.relocate_calls(&sections)?;

    let name = if kind == LinkKind::Session { "heap_session" } else { "heap" };
    let program = object.programs.get(name).with_context(|| format!("no eBPF program {name}"))?;
    let function = &object.functions[&program.function_key()];
    let load = |log: &mut [u8]| {
        sys::load_uprobe(kind, &function.instructions, Some((function, btf.as_fd())), log)
    };
    load(&mut []).or_else(|error| {
        let mut log = vec![0; 16 << 20];
        load(&mut log).map_err(|_| {
            super::hooks::rejected(
                name,
                &error,
                String::from_utf8_lossy(&log).trim_end_matches('\0'),
            )
        })
    })
}
