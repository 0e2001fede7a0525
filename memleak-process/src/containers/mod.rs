//! Which container a process is in. Its cgroup gives the id, and the files that the runtime and the
//! kubelet keep give the names. No daemon is asked, so one that hangs does not hold up a hunt.

mod ids;
mod records;
mod sources;

use std::path::PathBuf;

use memleak_report::model::Container;
use rustc_hash::FxHashMap;

use self::sources::Sources;
use crate::procfs::{cgroup, process};

/// A process tree is seldom deeper than this.
const MAX_ANCESTORS: usize = 256;

/// Looks each cgroup up once.
#[derive(Default)]
pub struct Containers {
    known: FxHashMap<Vec<PathBuf>, Option<Found>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    pub container: Container,
    /// It only holds its pod's namespaces open, as Kubernetes' "pause" does.
    pub is_sandbox: bool,
}

impl Containers {
    pub fn of(&mut self, pid: u32) -> Option<Container> {
        self.find(pid, cgroup::paths(pid)).map(|found| found.container.clone())
    }

    /// `cgroups` are those of the process. To memleak, a container that it is in itself is the host.
    pub fn find(&mut self, pid: u32, cgroups: Vec<PathBuf>) -> Option<&Found> {
        let look_up = |cgroups: &Vec<PathBuf>| {
            let id = ids::container_id(cgroups).filter(|id| !is_in(std::process::id(), id))?;
            Some(Sources::new(monitor(pid, &id)).look_up(&id))
        };
        self.known.entry(cgroups).or_insert_with_key(look_up).as_ref()
    }
}

/// The nearest ancestor outside the container: conmon or containerd's shim, if one watches over it.
fn monitor(pid: u32, id: &str) -> Option<u32> {
    let parent = |&pid: &u32| Some(process::stat(pid)?.ppid.cast_unsigned()).filter(|&it| it > 0);
    std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS).find(|&pid| !is_in(pid, id))
}

fn is_in(pid: u32, id: &str) -> bool {
    ids::container_id(&cgroup::paths(pid)).as_deref() == Some(id)
}
