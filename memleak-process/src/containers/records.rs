//! The parts of the runtimes' and the kubelet's records that name a container and its pod.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use memleak_report::model::{Container, Pod};
use serde::Deserialize;

use super::Found;

type Labels = HashMap<String, String>;

/// containerd's annotation, then the kubelet's label, which CRI-O and cri-dockerd pass on.
const CONTAINER_NAME: [&str; 3] =
    ["io.kubernetes.cri.container-name", "io.kubernetes.container.name", "nerdctl/name"];
const POD_NAME: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const POD_NAMESPACE: [&str; 2] =
    ["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"];
const CONTAINER_TYPE: [&str; 3] = [
    "io.kubernetes.cri.container-type",
    "io.kubernetes.cri-o.ContainerType",
    "io.kubernetes.docker.type",
];
/// Kubernetes allows no longer name.
const MAX_NAME: usize = 253;

/// An OCI bundle's `config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub hostname: Option<String>,
    annotations: Option<Labels>,
    mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    source: PathBuf,
}

/// Docker's `config.v2.json`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DockerConfig {
    name: String,
    config: DockerSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DockerSettings {
    labels: Option<Labels>,
}

/// An entry of `containers.json`, in the storage that Podman and CRI-O share.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StorageEntry {
    pub id: String,
    pub names: Vec<String>,
}

impl Spec {
    pub fn apply(&self, found: &mut Found) {
        self.annotations.iter().for_each(|annotations| apply(annotations, found));
    }

    /// Docker mounts `/etc/hostname` and the like from the folder that has its record.
    pub fn docker_folder(&self, id: &str) -> Option<&Path> {
        let folders = self.mounts.iter().filter_map(|mount| mount.source.parent());
        folders.into_iter().find(|folder| folder.ends_with(format!("containers/{id}")))
    }

    /// For a container in one of Podman's pods: the pod's id, or that of its infra container.
    pub fn podman_pod(&self) -> Option<&str> {
        let annotations = self.annotations.as_ref()?;
        annotations.get("io.container.manager").filter(|manager| *manager == "libpod")?;
        annotations.get("io.kubernetes.cri-o.SandboxID").map(String::as_str)
    }
}

impl DockerConfig {
    pub fn apply(&self, found: &mut Found) {
        self.config.labels.iter().for_each(|labels| apply(labels, found));
        let own = name(self.name.trim_start_matches('/'));
        found.container.name = found.container.name.take().or(own);
    }
}

fn apply(labels: &Labels, Found { container, is_sandbox }: &mut Found) {
    let first = |keys: &[&str]| keys.iter().find_map(|&key| name(labels.get(key)?));
    let pod = first(&POD_NAME).map(|name| Pod { namespace: first(&POD_NAMESPACE), name });
    container.pod = container.pod.take().or(pod);
    container.name = container.name.take().or(first(&CONTAINER_NAME));
    *is_sandbox |= first(&CONTAINER_TYPE).is_some_and(|kind| kind.ends_with("sandbox"));
}

pub fn name(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.chars().take(MAX_NAME).collect())
}

/// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`. It cuts the id
/// short where the name would pass 255 bytes.
pub fn from_log_link(file_name: &str, id: &str) -> Option<Container> {
    let (names, id_start) = file_name.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else { return None };
    let is_ours =
        id_start == id || file_name.len() == 255 && id_start.len() >= 6 && id.starts_with(id_start);
    is_ours.then(|| Container {
        id: id.into(),
        name: name(container),
        pod: Some(Pod { namespace: name(namespace), name: pod.into() }),
    })
}
