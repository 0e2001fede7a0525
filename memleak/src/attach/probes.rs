//! The heap probes of every traced process, which can be taken out and put back slot by slot.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Context, Result};
use memleak_common::cookie::Role;
use memleak_common::process::AddressSpaceId;
use memleak_process::elf::Probe;

use super::modules::MappedFile;
use super::slots;
use super::uprobes::{Anchor, UprobeAttacher};
use crate::bpf::removal::{close, close_later};
use crate::bpf::{BpfMaps, LinkKind, Links};

pub struct Probes {
    /// The best kind of link; a process whose main thread has gone can only have perf events.
    pub kind: LinkKind,
    pub attacher: UprobeAttacher,
    /// How many children that are not traced have been forked.
    pub untraced_forks: u64,
    processes: BTreeMap<AddressSpaceId, Attached>,
    selection: Selection,
}

/// Which of a file's probes are to be in place.
#[derive(Default)]
struct Selection {
    closed: BTreeSet<u8>,
    /// The interpreter's functions to probe, by symbol.
    objects: BTreeSet<&'static str>,
}

struct Attached {
    pid: u32,
    anchor: Anchor,
    files: Vec<Arc<MappedFile>>,
    groups: Vec<Group>,
    /// Why probes could not be put back, until that has been reported.
    failure: Option<anyhow::Error>,
}

/// Probes in one file that were linked together, and so can only be closed together.
struct Group {
    file: Arc<MappedFile>,
    slots: BTreeSet<u8>,
    is_of_objects: bool,
    links: Links,
}

impl Probes {
    pub fn new(maps: Arc<BpfMaps>, kind: LinkKind) -> Self {
        Self {
            kind,
            attacher: UprobeAttacher::new(maps),
            untraced_forks: 0,
            processes: BTreeMap::new(),
            selection: Selection::default(),
        }
    }

    /// Makes the probes of a process those of `files`, attached by its thread `tid`.
    pub fn set(
        &mut self,
        space_id: AddressSpaceId,
        pid: u32,
        tid: NonZeroU32,
        files: Vec<Arc<MappedFile>>,
    ) -> Result<()> {
        let anchor =
            Anchor { tid, kind: if tid.get() == pid { self.kind } else { LinkKind::Perf } };
        if files.iter().any(|file| !file.object_probes().is_empty()) {
            self.attacher.prepare_objects(anchor.kind)?;
        }
        let process = self.processes.entry(space_id).or_insert(Attached {
            pid,
            anchor,
            files: Vec::new(),
            groups: Vec::new(),
            failure: None,
        });
        let moved = std::mem::replace(&mut process.anchor, anchor) != anchor;
        let mapped = |group: &Group| files.iter().any(|file| Arc::ptr_eq(file, &group.file));
        let obsolete = process.take_links(|group| moved || !mapped(group));
        process.files = files;
        let result = process.link_missing(&mut self.attacher, &self.selection);
        close_later(obsolete);
        result
    }

    pub fn remove(&mut self, space_id: AddressSpaceId) {
        if let Some(mut process) = self.processes.remove(&space_id) {
            close_later(process.take_links(|_| true));
        }
    }

    /// Whether a child that is forked now goes on trapping. A perf event's probe leaves at its first hit.
    pub fn are_inherited(&self) -> bool {
        self.kind != LinkKind::Perf
            && !slots::FREEING.clone().all(|slot| self.selection.closed.contains(&slot))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.values().map(|process| process.pid)
    }

    /// Takes the probes of exactly these slots out of every process, and puts all others in. See
    /// [`Self::take_failure`] for a process that cannot be probed again.
    #[must_use = "the probes stay until these links are closed"]
    pub fn set_closed(&mut self, slots: impl IntoIterator<Item = u8>) -> Links {
        self.selection.closed = slots.into_iter().filter(|&slot| slot != slots::LOADER).collect();
        self.relink(|group, selection| !group.slots.is_disjoint(&selection.closed))
    }

    /// Probes exactly these of the functions that make and free an interpreter's objects.
    pub fn set_objects(&mut self, functions: BTreeSet<&'static str>) {
        if functions != self.selection.objects {
            self.selection.objects = functions;
            close_later(self.relink(|group, _| group.is_of_objects));
        }
    }

    fn relink(&mut self, is_obsolete: impl Fn(&Group, &Selection) -> bool) -> Links {
        let mut obsolete = Links::new();
        for process in self.processes.values_mut() {
            obsolete.extend(process.take_links(|group| is_obsolete(group, &self.selection)));
            if let Err(error) = process.link_missing(&mut self.attacher, &self.selection) {
                log::debug!("{error:#}");
                process.failure = Some(error.context("its probes were not put back"));
            }
        }
        obsolete
    }

    /// The processes whose probes could not all be put back. One may only have been ending.
    pub fn failed(&self) -> Vec<AddressSpaceId> {
        let failed = self.processes.iter().filter(|(_, process)| process.failure.is_some());
        failed.map(|(&space_id, _)| space_id).collect()
    }

    pub fn take_failure(&mut self, space_id: AddressSpaceId) -> Option<anyhow::Error> {
        self.processes.get_mut(&space_id)?.failure.take()
    }

    /// A forked child inherits its parent's breakpoints, and under a multi link goes on trapping
    /// until some link on the same offsets is closed. This opens one, on memleak itself, to close.
    pub fn clear_children(&mut self) -> Result<()> {
        let tid = memleak_process::procfs::process::own_pid();
        let mut done: Vec<&Arc<MappedFile>> = Vec::new();
        let mut links = Links::new();
        for process in
            self.processes.values().filter(|process| process.anchor.kind != LinkKind::Perf)
        {
            for file in &process.files {
                if !done.iter().any(|other| Arc::ptr_eq(file, other)) {
                    done.push(file);
                    let anchor = Anchor { tid, ..process.anchor };
                    for is_of_objects in [false, true] {
                        let mut open = process.wanted(file, is_of_objects, &self.selection);
                        open.retain(|probe| !self.selection.closed.contains(&probe.cookie.slot));
                        links.extend(self.attacher.link(file.binary.file(), anchor, &open)?);
                    }
                }
            }
        }
        close_later(links);
        Ok(())
    }

    pub fn detach_all(&mut self) {
        let processes = std::mem::take(&mut self.processes);
        close(
            processes.into_values().flat_map(|mut process| process.take_links(|_| true)).collect(),
        );
    }
}

impl Attached {
    fn take_links(&mut self, obsolete: impl Fn(&Group) -> bool) -> Links {
        self.groups.extract_if(.., |group| obsolete(group)).flat_map(|group| group.links).collect()
    }

    fn wanted<'a>(
        &self,
        file: &'a MappedFile,
        is_of_objects: bool,
        selection: &Selection,
    ) -> Vec<&'a Probe> {
        if is_of_objects {
            let mut offsets = BTreeSet::new();
            let chosen =
                file.object_probes().iter().filter(|it| selection.objects.contains(&*it.function));
            return chosen.filter(|probe| offsets.insert(probe.offset)).collect();
        }
        // A throw matters only where some call ends at an exit point, which the throw would skip.
        let mut all = self.files.iter().flat_map(|file| &file.discovery.probes);
        let has_exits = all.any(|probe| probe.cookie.role == Role::Exit);
        let probes = file.discovery.probes.iter();
        probes.filter(|probe| has_exits || probe.cookie.role != Role::Throw).collect()
    }

    /// Frees are linked before allocations, and apart from them, since they are closed later.
    fn link_missing(&mut self, attacher: &mut UprobeAttacher, selection: &Selection) -> Result<()> {
        let stage =
            |slot: u8| u8::from(slot != slots::LOADER) + u8::from(slot > *slots::FREEING.end());
        let rounds = (0..3).flat_map(|now| [(now, false), (now, true)]);
        for ((now, is_of_objects), file) in
            rounds.flat_map(|it| self.files.iter().map(move |file| (it, file)))
        {
            let is_alike = |group: &&Group| {
                Arc::ptr_eq(&group.file, file) && group.is_of_objects == is_of_objects
            };
            let linked =
                |slot| self.groups.iter().filter(is_alike).any(|group| group.slots.contains(&slot));
            let missing =
                |slot| stage(slot) == now && !selection.closed.contains(&slot) && !linked(slot);
            let mut probes = self.wanted(file, is_of_objects, selection);
            probes.retain(|probe| missing(probe.cookie.slot));
            if !probes.is_empty() {
                let links = attacher.link(file.binary.file(), self.anchor, &probes);
                let links =
                    links.with_context(|| format!("cannot probe {}", file.path.display()))?;
                let slots = probes.iter().map(|probe| probe.cookie.slot).collect();
                self.groups.push(Group { file: file.clone(), slots, is_of_objects, links });
            }
        }
        Ok(())
    }
}
