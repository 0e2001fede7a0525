//! The memory limit that a process would meet.

use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};
use procfs::{ProcessCGroup, ProcessCGroups};

use super::usage::{field, read_lossy};
use crate::snapshot::{Limit, LimitOwner};

/// Of the machine's memory and the limits on the process's cgroup and its ancestors, the one with
/// the least room left.
pub fn limit(pid: u32) -> Option<Limit> {
    let machine = read_lossy(Path::new("/proc/meminfo")).and_then(|meminfo| {
        Some(Limit {
            of: LimitOwner::Machine,
            bytes: field(&meminfo, "MemTotal:")? * 1024,
            free_bytes: field(&meminfo, "MemAvailable:")? * 1024,
        })
    });
    let cgroup = Cgroup::of(pid).and_then(|cgroup| cgroup.limit());
    [machine, cgroup].into_iter().flatten().min_by_key(|limit| limit.free_bytes)
}

/// What one version of the memory controller calls its files.
#[derive(Debug, PartialEq)]
struct Controller {
    limit: &'static str,
    charged: &'static str,
    /// The lines of `memory.stat` that count page cache.
    cache: [&'static str; 2],
}

const V1: Controller = Controller {
    limit: "memory.limit_in_bytes",
    charged: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const V2: Controller = Controller {
    limit: "memory.max",
    charged: "memory.current",
    cache: ["active_file", "inactive_file"],
};

#[derive(Debug, PartialEq)]
struct Cgroup {
    controller: &'static Controller,
    mount: PathBuf,
    /// From `mount`.
    path: PathBuf,
}

impl Cgroup {
    fn of(pid: u32) -> Option<Self> {
        let ProcessCGroups(groups) = Process::new(pid.try_into().ok()?).ok()?.cgroups().ok()?;
        Self::locate(&groups, &Process::myself().ok()?.mountinfo().ok()?.0)
    }

    /// On a hybrid system both versions are mounted, and a version 1 memory controller is the one
    /// in charge.
    fn locate(groups: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<Self> {
        let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
        let group = v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0))?;
        mounts.iter().find_map(|mount| {
            let controller = match (v1, mount.fs_type.as_str()) {
                (Some(_), "cgroup") if mount.super_options.contains_key("memory") => &V1,
                (None, "cgroup2") => &V2,
                _ => return None,
            };
            let path = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            // A cgroup outside memleak's cgroup namespace is shown as "/../name".
            let visible = !path.starts_with("..");
            visible.then(|| Self {
                controller,
                mount: mount.mount_point.clone(),
                path: path.into(),
            })
        })
    }

    fn limit(&self) -> Option<Limit> {
        let limits = self.path.ancestors().filter_map(|path| {
            let read = |name| read_lossy(&self.mount.join(path).join(name));
            let number = |name| read(name)?.trim().parse::<u64>().ok();
            // No limit is "max" in version 2, and nearly 2^63 in version 1.
            let bytes = number(self.controller.limit).filter(|&bytes| bytes < 1 << 62)?;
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

    use procfs::FromBufRead;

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
            Some(Cgroup { controller: &V1, mount: "/cg/memory".into(), path: "api".into() })
        );
        assert_eq!(
            locate("0::/a/b\n", &[unified]),
            Some(Cgroup { controller: &V2, mount: "/cg/unified".into(), path: "a/b".into() })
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
                fs::write(directory.join(controller.limit), limit).unwrap();
                fs::write(directory.join(controller.charged), charged).unwrap();
                fs::write(directory.join("memory.stat"), stat).unwrap();
            }
            let cgroup = Cgroup { controller, mount: mount.path().into(), path: "a/b/c".into() };
            let expected = Limit { of: LimitOwner::Cgroup, bytes: 1000, free_bytes: 150 };
            assert_eq!(cgroup.limit(), Some(expected));
        }
    }

    #[test]
    fn a_live_process_has_a_limit() {
        let limit = limit(std::process::id()).unwrap();
        assert!(limit.free_bytes < limit.bytes);
    }
}
