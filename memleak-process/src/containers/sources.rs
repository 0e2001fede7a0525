//! Where the runtimes and the kubelet keep their records of a container.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use memleak_report::model::{Container, Pod};
use serde::de::DeserializeOwned;

use super::Found;
use super::records::{self, DockerConfig, Spec, StorageEntry};
use crate::procfs::{Access, process};

/// Where bundles are by default, before and after the id: containerd's, CRI-O's and Podman's.
const BUNDLES: [(&str, &str); 5] = [
    ("/run/containerd/io.containerd.runtime.v2.task/k8s.io", ""),
    ("/run/containerd/io.containerd.runtime.v2.task/moby", ""),
    ("/run/containerd/io.containerd.runtime.v2.task/default", ""),
    ("/run/containers/storage/overlay-containers", "userdata"),
    (STORAGE, "userdata"),
];
const STORAGE: &str = "/var/lib/containers/storage/overlay-containers";
const DOCKER: &str = "/var/lib/docker/containers";
const KUBELET_LOGS: &str = "var/log/containers";
const MAX_RECORD_BYTES: u64 = 16 << 20;

/// The monitor knows where its bundle is, however the runtime is set up: rootless, nested, or with
/// folders of its own. Process 1 has the host's files if memleak is in a container.
pub struct Sources {
    monitor: Option<u32>,
    /// Files are opened under these processes' roots, and with no more rights than theirs.
    roots: Vec<Access>,
}

impl Sources {
    pub fn new(monitor: Option<u32>) -> Self {
        let pids = monitor.into_iter().chain([std::process::id(), 1]);
        Self { monitor, roots: pids.filter_map(|pid| Access::of(pid).ok()).collect() }
    }

    pub fn look_up(&self, id: &str) -> Found {
        let container = Container { id: id.into(), ..Container::default() };
        let mut found = Found { container, is_sandbox: false };
        let usual = BUNDLES.iter().map(|(before, after)| Path::new(before).join(id).join(after));
        let mut bundles = self.monitors_bundle(id).into_iter().chain(usual);
        let (spec, bundle) = bundles
            .find_map(|bundle| Some((self.read::<Spec>(&bundle.join("config.json"))?, bundle)))
            .unwrap_or_default();
        spec.apply(&mut found);
        if found.container.pod.is_some() {
            return found;
        }
        let docker = spec.docker_folder(id).map_or_else(|| Path::new(DOCKER).join(id), Into::into);
        match self.read::<DockerConfig>(&docker.join("config.v2.json")) {
            Some(config) => config.apply(&mut found),
            None => {
                let storage = bundle.ancestors().nth(2).filter(|_| bundle.ends_with("userdata"));
                self.apply_podman(storage.unwrap_or(STORAGE.as_ref()), &spec, &mut found);
            }
        }
        if found.container.pod.is_none() {
            found.container = from_kubelet(id).unwrap_or(found.container);
        }
        found
    }

    fn monitors_bundle(&self, id: &str) -> Option<PathBuf> {
        let monitor = self.monitor?;
        let name = process::stat(monitor)?.comm;
        if name.starts_with("containerd-shim") {
            // One shim serves a whole pod, from the bundle of the first of its containers.
            let own = std::fs::read_link(format!("/proc/{monitor}/cwd")).ok()?;
            return Some(own.with_file_name(id));
        }
        let arguments = process::arguments(monitor);
        let [_, bundle] = arguments.array_windows().find(|[flag, _]| flag == "-b")?;
        (name == "conmon").then(|| bundle.into())
    }

    /// Podman keeps a pod's name only in its database, but gives it to the pod's infra container
    /// as the host name.
    fn apply_podman(&self, storage: &Path, spec: &Spec, found: &mut Found) {
        let lists = ["containers.json", "volatile-containers.json"].into_iter();
        let entries: Vec<StorageEntry> =
            lists.filter_map(|list| self.read::<Vec<_>>(&storage.join(list))).flatten().collect();
        let container = &mut found.container;
        let own = entries.iter().find(|entry| entry.id == container.id);
        container.name = container.name.take().or_else(|| records::name(own?.names.first()?));

        let Some(pod) = spec.podman_pod() else { return };
        let infra_name = format!("{}-infra", Container::shorten(pod));
        let infra = entries.iter().find(|it| it.id == pod || it.names.contains(&infra_name));
        found.is_sandbox |= infra.is_some_and(|infra| infra.id == container.id);
        let infra = infra.map(|infra| storage.join(&infra.id).join("userdata/config.json"));
        let host_name = infra.and_then(|path| self.read::<Spec>(&path)?.hostname);
        let name = records::name(host_name.as_deref().unwrap_or(Container::shorten(pod)));
        container.pod = name.map(|name| Pod { namespace: None, name });
    }

    fn read<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        let file = self.roots.iter().find_map(|root| root.open(path).ok())?;
        serde_json::from_reader(BufReader::new(file.take(MAX_RECORD_BYTES))).ok()
    }
}

/// This works whatever the runtime is.
fn from_kubelet(id: &str) -> Option<Container> {
    let folders = ["/", "/proc/1/root"].map(|root| Path::new(root).join(KUBELET_LOGS));
    let mut links = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    links.find_map(|link| records::from_log_link(link.file_name().to_str()?, id))
}
