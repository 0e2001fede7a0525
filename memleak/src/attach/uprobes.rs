//! Loading the heap program for each kind of link, and attaching it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use memleak_common::cookie::{Cookie, Role};
use memleak_process::elf::Probe;

use crate::bpf::features::with_sudo;
use crate::bpf::sys::{self, LinkKind, Placement, Purpose};
use crate::bpf::{BpfMaps, Links, Relocated, removal};

/// The thread that probes are attached by. They then fire in all threads of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    pub tid: NonZeroU32,
    pub kind: LinkKind,
}

pub struct UprobeAttacher {
    maps: Arc<BpfMaps>,
    programs: HashMap<(&'static str, LinkKind), OwnedFd>,
}

impl UprobeAttacher {
    pub fn new(maps: Arc<BpfMaps>) -> Self {
        Self { maps, programs: HashMap::new() }
    }

    /// All of `probes`, or none. If one is on an interpreter's objects, all must be.
    pub fn link(&mut self, file: &File, anchor: Anchor, probes: &[&Probe]) -> Result<Links> {
        let mut links = Links::new();
        if let Err(error) = self.link_into(&mut links, file, anchor, probes) {
            removal::close_later(links);
            return Err(error);
        }
        Ok(links)
    }

    /// The ends of calls are probed before their starts, so that none begins without its end in sight.
    fn link_into(
        &mut self,
        links: &mut Links,
        file: &File,
        anchor: Anchor,
        probes: &[&Probe],
    ) -> Result<()> {
        // The held descriptor names the mapped file, whatever has become of its path.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        for Batch { kind, on_return, points } in batches(anchor.kind, probes) {
            let at = Placement { path: &path, pid: anchor.tid, on_return };
            let name = match kind {
                _ if probes.iter().any(|probe| probe.cookie.role.is_of_objects()) => "objects",
                LinkKind::Session => "heap_session",
                _ => "heap",
            };
            let program = self.program(name, kind)?;
            if kind == LinkKind::Perf {
                for point in points {
                    links.push(sys::link_one(program, at, point).map_err(explain)?);
                }
            } else {
                links.push(sys::link_many(program, kind, at, &points).map_err(explain)?);
            }
        }
        Ok(())
    }

    /// Loads the program for an interpreter's objects. In the middle of a trace, that would hold up
    /// the end of a burst.
    pub fn prepare_objects(&mut self, kind: LinkKind) -> Result<()> {
        self.program("objects", if kind == LinkKind::Session { LinkKind::Multi } else { kind })?;
        Ok(())
    }

    fn program(&mut self, name: &'static str, kind: LinkKind) -> Result<BorrowedFd<'_>> {
        let program: &OwnedFd = match self.programs.entry((name, kind)) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(Relocated::new(&self.maps)?.load(name, Purpose::Uprobe(kind))?)
            }
        };
        Ok(program.as_fd())
    }
}

/// Probe points, each a file offset and a cookie, that are attached in one way.
#[derive(Debug, PartialEq, Eq)]
struct Batch {
    kind: LinkKind,
    on_return: bool,
    points: Vec<(u64, u64)>,
}

/// Only probe points that can bear a return probe go into a session. In a process that it is not meant
/// for, a forked child or another tracer's target, a session skips its program and takes that for
/// a wish to see the return.
fn batches(kind: LinkKind, probes: &[&Probe]) -> Vec<Batch> {
    let points = |return_probe: bool, role: Option<Role>| {
        let chosen = probes.iter().filter(|probe| probe.cookie.return_probe == return_probe);
        let word =
            |cookie: Cookie| Cookie { role: role.unwrap_or(cookie.role), ..cookie }.to_word();
        chosen.map(|probe| (probe.offset, word(probe.cookie))).collect::<Vec<_>>()
    };
    let (plain, returning) = (points(false, None), points(true, None));
    let batches = match kind {
        LinkKind::Session => [(LinkKind::Multi, false, plain), (kind, false, returning)],
        _ => [
            (kind, true, points(true, Some(Role::Exit))),
            (kind, false, [plain, returning].concat()),
        ],
    };
    let batches = batches.into_iter().filter(|(.., points)| !points.is_empty());
    batches.map(|(kind, on_return, points)| Batch { kind, on_return, points }).collect()
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES) => {
            anyhow!("perf-event uprobes need root (it lacks CAP_SYS_ADMIN); run: {}", with_sudo())
        }
        // The kernel shares a probe among its users, who must agree on its reference counter.
        Some(libc::EINVAL) => anyhow!(
            "another tracer, such as bcc's memleak, has a probe of another kind on the same \
             instruction, in this or any other process; stop it and try again"
        ),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_link_can_put_a_return_probe_where_none_may_be() {
        let probe = |offset, return_probe| Probe {
            offset,
            cookie: Cookie { return_probe, ..Cookie::new(Role::Allocate) },
            function: String::new(),
        };
        let (malloc, throwing_new) = (probe(1, true), probe(2, false));
        for kind in [LinkKind::Perf, LinkKind::Multi, LinkKind::Session] {
            let batches = batches(kind, &[&malloc, &throwing_new]);
            let offsets = |wanted: fn(&&Batch) -> bool| {
                let points = batches.iter().filter(wanted).flat_map(|batch| &batch.points);
                points.map(|point| point.0).collect::<Vec<_>>()
            };
            assert_eq!(offsets(|batch| batch.on_return || batch.kind == LinkKind::Session), [1]);
            assert_eq!(offsets(|batch| !batch.on_return), [2, 1]);
        }
    }
}
