//! The memory limit that a process would meet.

use std::cmp::Reverse;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memleak_report::model::{FileDiagnostic, Limit, LimitOwner};
use procfs::process::MountInfo;
use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::usage::{field, read_lossy, usage};

/// The kernel's fixed inode number for the cgroup namespace that it starts with.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFB;

/// Of the machine's memory and the limits on the process's cgroup and its ancestors, the one with
/// the least room left. None if the process has gone, or if [`diagnostic`] says that it is unknown.
pub fn limit(pid: u32) -> Option<Limit> {
    let cgroup = cgroup_limit(pid).ok()?;
    let machine = read_lossy(Path::new("/proc/meminfo")).and_then(|meminfo| {
        Some(Limit {
            of: LimitOwner::Machine,
            bytes: field(&meminfo, "MemTotal:")? * 1024,
            free_bytes: field(&meminfo, "MemAvailable:")? * 1024,
        })
    });
    [machine, cgroup].into_iter().flatten().min_by_key(|limit| limit.free_bytes)
}

/// What a report must say if the process's limit is unknown.
pub fn diagnostic(pid: u32) -> Option<FileDiagnostic> {
    let is_live = || usage(pid, &mut Default::default()).is_some();
    (cgroup_limit(pid).is_err() && is_live()).then_some(FileDiagnostic::LimitUnknown)
}

/// The files that count out-of-memory kills in the process's cgroup, the narrowest first.
pub(super) fn event_files(pid: u32) -> Vec<PathBuf> {
    let view = CgroupView::through(Path::new("/proc/self"), pid);
    view.or_else(|| CgroupView::as_init(pid)).map(|view| view.event_files).unwrap_or_default()
}

/// No limit was found, but a cgroup that cannot be seen may have one.
struct Unknown;

fn cgroup_limit(pid: u32) -> Result<Option<Limit>, Unknown> {
    let own = CgroupView::through(Path::new("/proc/self"), pid).unwrap_or_default();
    let best = if own.complete { None } else { CgroupView::as_init(pid) };
    match best.filter(|init| init.complete || init.limit.is_some()).unwrap_or(own) {
        CgroupView { limit: None, complete: false, .. } => Err(Unknown),
        CgroupView { limit, .. } => Ok(limit),
    }
}

/// What one process's mounts show of another's cgroups.
#[derive(Default)]
struct CgroupView {
    limit: Option<Limit>,
    /// Whether they show the cgroup and all of its ancestors.
    complete: bool,
    event_files: Vec<PathBuf>,
}

impl CgroupView {
    /// `viewer` is a directory in `/proc`. Paths are as the calling thread's cgroup namespace has
    /// them.
    fn through(viewer: &Path, pid: u32) -> Option<Self> {
        let text = read_lossy(Path::new(&format!("/proc/{pid}/cgroup")))?;
        let ProcessCGroups(groups) = ProcessCGroups::from_buf_read(text.as_bytes()).ok()?;
        let on_host = Path::new("/proc/thread-self/ns/cgroup")
            .metadata()
            .is_ok_and(|namespace| namespace.ino() == HOST_NAMESPACE);
        // The topmost cgroup has no limit, so nothing need be mounted.
        if on_host && memory_cgroup(&groups).is_none_or(|group| group.pathname == "/") {
            return Some(Self { complete: true, ..Self::default() });
        }
        let mounts = read_lossy(&viewer.join("mountinfo"))?;
        let mounts: Vec<_> =
            mounts.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
        let mut cgroup = Cgroup::locate(&groups, &mounts)?;
        cgroup.mount = viewer.join("root").join(cgroup.mount.strip_prefix("/").ok()?);
        let found = cgroup.mount.join(&cgroup.path).is_dir();
        found.then(|| Self {
            limit: cgroup.limit(),
            complete: on_host && cgroup.from_top,
            event_files: cgroup.event_files(),
        })
    }

    /// From a container that shares the host's PID namespace, process 1 has the host's view.
    fn as_init(pid: u32) -> Option<Self> {
        // A namespace belongs to a thread, so one that ends afterwards can leave memleak's.
        let look = move || {
            let namespace = File::open("/proc/1/ns/cgroup").ok()?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ControlGroup))
                .ok()?;
            Self::through(Path::new("/proc/1"), pid)
        };
        std::thread::Builder::new().name("limit".into()).spawn(look).ok()?.join().ok()?
    }
}

/// On a hybrid system both versions are mounted, and a version 1 memory controller is the one in
/// charge.
fn memory_cgroup(groups: &[ProcessCGroup]) -> Option<&ProcessCGroup> {
    let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
    v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0))
}

/// What one version of the memory controller calls its files.
#[derive(Debug, PartialEq)]
struct Controller {
    limits: &'static [&'static str],
    charged: &'static str,
    /// The lines of `memory.stat` that count page cache.
    cache: [&'static str; 2],
}

const V1: Controller = Controller {
    limits: &["memory.limit_in_bytes"],
    charged: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const V2: Controller = Controller {
    // Above memory.high the kernel throttles a process that it cannot reclaim from, to a crawl.
    limits: &["memory.max", "memory.high"],
    charged: "memory.current",
    cache: ["active_file", "inactive_file"],
};

#[derive(Debug, PartialEq)]
struct Cgroup {
    controller: &'static Controller,
    mount: PathBuf,
    /// From `mount`.
    path: PathBuf,
    /// Whether `mount` shows the whole of the cgroup namespace.
    from_top: bool,
}

impl Cgroup {
    /// Of several mounts, takes the one that shows the most ancestors.
    fn locate(groups: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<Self> {
        let group = memory_cgroup(groups)?;
        let located = mounts.iter().filter_map(|mount| {
            let controller = match (group.hierarchy, mount.fs_type.as_str()) {
                (1.., "cgroup") if mount.super_options.contains_key("memory") => &V1,
                (0, "cgroup2") => &V2,
                _ => return None,
            };
            let path = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            // A cgroup outside memleak's cgroup namespace is shown as "/../name".
            let visible = !path.starts_with("..");
            visible.then(|| Self {
                controller,
                mount: mount.mount_point.clone(),
                path: path.into(),
                from_top: mount.root == "/",
            })
        });
        located.min_by_key(|cgroup| Reverse(cgroup.path.iter().count()))
    }

    /// Version 1 does not count a kill in the ancestors of the victim's cgroup.
    fn event_files(&self) -> Vec<PathBuf> {
        let directories = self.path.ancestors().map(|path| self.mount.join(path));
        if *self.controller == V1 {
            directories.take(1).map(|it| it.join("memory.oom_control")).collect()
        } else {
            directories.map(|it| it.join("memory.events")).collect()
        }
    }

    fn limit(&self) -> Option<Limit> {
        let limits = self.path.ancestors().filter_map(|path| {
            let read = |name| read_lossy(&self.mount.join(path).join(name));
            let number = |name| read(name)?.trim().parse::<u64>().ok();
            // No limit is "max" in version 2, and nearly 2^63 in version 1.
            let limits = self.controller.limits.iter().copied().filter_map(number);
            let bytes = limits.min().filter(|&bytes| bytes < 1 << 62)?;
            let stat = read("memory.stat")?;
            let cache = self.controller.cache.iter().filter_map(|name| field(&stat, name)).sum();
            let used = number(self.controller.charged)?.saturating_sub(cache);
            Some(Limit { of: LimitOwner::Cgroup, bytes, free_bytes: bytes.saturating_sub(used) })
        });
        limits.min_by_key(|limit| limit.free_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn locate(groups: &str, mounts: &[&str]) -> Option<Cgroup> {
        let groups = ProcessCGroups::from_buf_read(groups.as_bytes()).unwrap();
        let mounts: Vec<_> =
            mounts.iter().map(|line| MountInfo::from_line(line).unwrap()).collect();
        Cgroup::locate(&groups.0, &mounts)
    }

    #[test]
    fn the_controller_in_charge_is_found_under_its_mount() {
        let unified = "46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw";
        let cpu = "37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu";
        let memory = "40 36 0:36 /pod /cg/memory rw - cgroup cgroup rw,memory";
        assert_eq!(
            locate("4:memory:/pod/api\n1:cpu:/\n0::/other\n", &[unified, cpu, memory]),
            Some(Cgroup {
                controller: &V1,
                mount: "/cg/memory".into(),
                path: "api".into(),
                from_top: false
            })
        );
        assert_eq!(
            locate("0::/a/b\n", &[unified]),
            Some(Cgroup {
                controller: &V2,
                mount: "/cg/unified".into(),
                path: "a/b".into(),
                from_top: true
            })
        );
        assert_eq!(locate("0::/../elsewhere\n", &[unified]), None);
    }

    #[test]
    fn the_ancestor_with_least_room_sets_the_limit_and_page_cache_is_room() {
        for (controller, unlimited) in [(&V1, "9223372036854771712"), (&V2, "max")] {
            let mount = tempfile::tempdir().unwrap();
            for (path, limit, charged) in
                [("a", "1000", "900"), ("a/b", "800", "300"), ("a/b/c", unlimited, "200")]
            {
                let directory = mount.path().join(path);
                let [active, inactive] = controller.cache;
                let stat = format!("file 999\n{active} 30\n{inactive} 20\n");
                fs::create_dir(&directory).unwrap();
                fs::write(directory.join(controller.limits[0]), limit).unwrap();
                fs::write(directory.join(controller.charged), charged).unwrap();
                fs::write(directory.join("memory.stat"), stat).unwrap();
            }
            let cgroup = Cgroup {
                controller,
                mount: mount.path().into(),
                path: "a/b/c".into(),
                from_top: true,
            };
            let expected = Limit { of: LimitOwner::Cgroup, bytes: 1000, free_bytes: 150 };
            assert_eq!(cgroup.limit(), Some(expected));
        }
    }

    #[test]
    fn a_live_process_has_a_limit_or_a_note() {
        let pid = std::process::id();
        assert_ne!(limit(pid).is_some(), diagnostic(pid).is_some());
        assert_eq!((limit(u32::MAX), diagnostic(u32::MAX)), (None, None));
    }
}
