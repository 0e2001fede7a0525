//! From `--container` and `--pod` to processes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};
use memleak_process::containers::Containers;
use memleak_process::procfs::usage::read_lossy;
use memleak_process::procfs::{NotRunning, cgroup, process};
use memleak_report::model::{Container, Pod};
use procfs::process::Stat;

use super::select::listed;

/// A shorter start of an id is too easily a name, such as "db", whose container is down.
const MIN_ID_DIGITS: usize = 4;

/// At least one of the two is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerQuery {
    pub pod: Option<PodQuery>,
    /// A name, an id, or the start of an id.
    pub container: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodQuery {
    pod: Pod,
    /// The name ended in `*`.
    is_prefix: bool,
}

impl FromStr for PodQuery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // `kubectl get pods -o name` prints "pod/NAME".
        let text = text.strip_prefix("pod/").unwrap_or(text);
        let (namespace, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let stem = name.strip_suffix('*').unwrap_or(name);
        if name.is_empty() || namespace == Some("") || stem.contains(['/', '*']) {
            return Err("expected NAME or NAMESPACE/NAME, where NAME may end in *");
        }
        let pod = Pod { namespace: namespace.map(Into::into), name: stem.into() };
        Ok(Self { pod, is_prefix: stem != name })
    }
}

impl PodQuery {
    fn matches(&self, pod: &Pod) -> bool {
        let Pod { namespace, name } = &self.pod;
        (namespace.is_none() || *namespace == pod.namespace)
            && (pod.name == *name || self.is_prefix && pod.name.starts_with(name))
    }
}

type Running = BTreeMap<Container, Vec<Stat>>;

impl ContainerQuery {
    pub fn find(&self) -> Result<Vec<Stat>> {
        let mut running = running();
        if let Some(query) = &self.pod {
            let pod = choose_pod(query, &running)?;
            running.retain(|container, _| container.pod.as_ref() == Some(&pod));
        }
        if let Some(wanted) = &self.container {
            let chosen = choose_container(wanted, &running)?;
            running.retain(|container, _| *container == chosen);
        }
        Ok(running.into_values().flatten().collect())
    }

    /// What to call the service that `pid` belongs to, in words that outlast a restart.
    pub fn service_name(&self, pid: u32) -> String {
        let pod =
            self.pod.as_ref().map(|it| it.pod.to_string().trim_end_matches(['-', '/']).into());
        let container = self.container.as_ref().map(|typed| {
            Containers::default().of(pid).map_or_else(|| typed.clone(), |it| it.title().into())
        });
        let parts = pod.into_iter().chain(container).filter(|part: &String| !part.is_empty());
        parts.collect::<Vec<_>>().join("/")
    }
}

fn running() -> Running {
    let (mut containers, mut running) = (Containers::default(), Running::new());
    for stat in process::all() {
        let pid = stat.pid.cast_unsigned();
        if let Some(found) = containers.find(pid, cgroup::paths(pid)).filter(|it| !it.is_sandbox) {
            running.entry(found.container.clone()).or_default().push(stat);
        }
    }
    running
}

fn choose_pod(query: &PodQuery, running: &Running) -> Result<Pod> {
    let pods = || running.iter().filter_map(|(it, stats)| Some((it.pod.as_ref()?, stats)));
    let matching = || pods().filter(|(pod, _)| query.matches(pod));
    let names: BTreeSet<_> = matching().map(|(pod, _)| pod.to_string()).collect();
    if names.len() > 1 && !query.is_prefix {
        bail!("several pods are named {}; pick one with --pod: {}", query.pod, listed(names));
    }
    // Of a deployment's replicas, the one that has run longest has leaked most.
    let eldest = matching().min_by_key(|(_, stats)| stats.iter().map(|it| it.starttime).min());
    let Some((pod, _)) = eldest else {
        let names: BTreeSet<_> = pods().map(|(pod, _)| pod.to_string()).collect();
        bail!(NotRunning(format!(
            "no pod {}{} runs on this host; {}",
            query.pod,
            if query.is_prefix { "*" } else { "" },
            alternatives(names, running)
        )));
    };
    Ok(pod.clone())
}

fn choose_container(wanted: &str, running: &Running) -> Result<Container> {
    // Kubernetes shows an id as "containerd://ID", and Docker a name as "/NAME".
    let wanted = wanted.rsplit('/').next().unwrap_or(wanted);
    let is_named = |it: &&Container| it.id == wanted || it.name.as_deref() == Some(wanted);
    let is_begun = |it: &&Container| {
        wanted.len() >= MIN_ID_DIGITS
            && Container::is_generated_id(&it.id)
            && it.id.starts_with(wanted)
    };
    let mut found: Vec<_> = running.keys().filter(is_named).collect();
    if found.is_empty() {
        found.extend(running.keys().filter(is_begun));
    }
    match found[..] {
        [only] => Ok(only.clone()),
        [] => {
            let mut known: Vec<_> = running.keys().map(Container::to_string).collect();
            known.sort_by_key(|text| !text.contains(wanted));
            let known = alternatives(known, running);
            bail!(NotRunning(format!("no container {wanted} is running; {known}")))
        }
        _ => bail!(
            "several containers match {wanted}; give an id, or add --pod: {}",
            listed(found.iter().map(|container| container.to_string()))
        ),
    }
}

fn alternatives(known: impl IntoIterator<Item = String>, running: &Running) -> String {
    let known = listed(known);
    let mut text = if known.is_empty() {
        "memleak sees none; run it on the target's host, in the host's PID namespace".into()
    } else {
        format!("there are: {known}")
    };
    if !rustix::process::geteuid().is_root() && running.keys().any(|it| it.name.is_none()) {
        text += "; reading their names may need root";
    }
    text
}

/// Adds to the reason why `pid` is no use the processes that have that PID in a container.
pub fn with_hint(error: anyhow::Error, pid: u32) -> anyhow::Error {
    let is_known_as = |stat: &Stat| {
        let status = read_lossy(Path::new(&format!("/proc/{}/status", stat.pid)));
        let line = status.iter().flat_map(|it| it.lines()).find(|it| it.starts_with("NSpid:"));
        // The label and the PID in memleak's own namespace come first.
        line.is_some_and(|line| line.split_whitespace().skip(2).any(|it| it.parse() == Ok(pid)))
    };
    let mut containers = Containers::default();
    let candidates = listed(process::all().into_iter().filter(is_known_as).map(|stat| {
        let container = containers.of(stat.pid.cast_unsigned());
        let place = container.map(|it| format!(" in container {it}")).unwrap_or_default();
        format!("-p {} for {}{place}", stat.pid, stat.comm)
    }));
    if candidates.is_empty() {
        return error;
    }
    let message = format!("{error:#}; if {pid} is a PID inside a container, use {candidates}");
    if error.is::<NotRunning>() { NotRunning(message).into() } else { anyhow::Error::msg(message) }
}
