//! The container's id in a cgroup's path.

use std::path::{Path, PathBuf};

use memleak_report::model::Container;

/// What runtimes put before the id. conmon's own cgroups, `libpod-conmon-ID` and `crio-conmon-ID`,
/// are not the container.
const PREFIXES: [&str; 8] = [
    "docker-",
    "libpod-payload-",
    "libpod-",
    "crio-",
    "cri-containerd-",
    "nerdctl-",
    "runc-",
    "crun-",
];

pub fn container_id(cgroups: &[PathBuf]) -> Option<String> {
    let mut distinct: Vec<_> = cgroups.iter().collect();
    distinct.sort();
    distinct.dedup();
    distinct.into_iter().find_map(|path| id_in(path, has_state))
}

/// Of nested containers, the innermost. `has_state` tells whether a runtime knows an id that is a
/// mere word, given the cgroup above it.
fn id_in(cgroup: &Path, has_state: impl Fn(&str, &str) -> bool) -> Option<String> {
    let parts: Vec<_> = cgroup.iter().filter_map(|part| part.to_str()).collect();
    parts.array_windows().rev().find_map(|&[parent, part]| {
        // Where systemd's naming is asked for and not used, a cgroup is "SLICE:PREFIX:ID".
        let name = part.rsplit(':').next()?;
        let name = name.strip_suffix(".scope").unwrap_or(name);
        let bare = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let may_be_id =
            |id: &str| !(id.is_empty() || id.starts_with('.') || id.ends_with(".slice"));
        let is_id =
            |id: &&str| Container::is_generated_id(id) || may_be_id(id) && has_state(parent, id);
        // Podman names a pod's cgroup by the pod's id, without a prefix.
        let is_pod = parent == "libpod_parent" && bare == name;
        [bare, name].into_iter().find(is_id).filter(|_| !is_pod).map(str::to_owned)
    })
}

/// runc, crun and `ctr` let the user choose the id. `ctr` puts it below its namespace's cgroup.
fn has_state(parent: &str, id: &str) -> bool {
    let folders = ["runc", "crun", &format!("containerd/runc/{parent}")];
    ["/run", "/proc/1/root/run"]
        .iter()
        .any(|run| folders.iter().any(|folder| Path::new(&format!("{run}/{folder}/{id}")).is_dir()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "066cf8f0ab69b39f8125375dbe90ba2c8b83e32dbf8e32003086f905051e0a7e";

    fn id(path: &str) -> Option<String> {
        let path = path.replace("ID", ID).replace("OTHER", &"5".repeat(64));
        id_in(Path::new(&path), |_, id| id == "web-1")
    }

    #[test]
    fn each_runtimes_cgroups_give_the_id() {
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/libpod_parent/libpod-ID",
            "/libpod_parent/OTHER/libpod-ID",
            "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
            "/system.slice/api.service/libpod-payload-ID",
            "/kubepods/burstable/pod6b1e0c1a-27f1-4a3e-9d55-0f3c7e1b2a90/ID",
            "/kubepods.slice/kubepods-pod6b1e.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod6b1e.slice:cri-containerd:ID",
            "/kubepods.slice/kubepods-pod6b1e.slice/crio-ID.scope/container",
            "/../../kubepods-pod6b1e.slice/crio-ID.scope",
            "/docker/OTHER/kubelet.slice/cri-containerd-ID.scope",
        ] {
            assert_eq!(id(path).as_deref(), Some(ID), "{path}");
        }
        for path in ["/web-1", "/default/web-1", "/system.slice/runc-web-1.scope"] {
            assert_eq!(id(path).as_deref(), Some("web-1"), "{path}");
        }
    }

    #[test]
    fn monitors_and_services_are_no_containers() {
        for path in [
            "/",
            "/web-2",
            "/system.slice/docker.service",
            "/machine.slice/libpod-conmon-ID.scope",
            "/libpod_parent/OTHER/conmon",
            "/kubepods.slice/crio-conmon-ID.scope",
        ] {
            assert_eq!(id(path), None, "{path}");
        }
    }
}
