//! The flags that choose running processes.

use std::path::PathBuf;

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;

use crate::processes::{ContainerQuery, PodQuery, Selector};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Target", group = ArgGroup::new("subject"))]
pub struct SelectArgs {
    /// The process, or several, separated by commas or spaces
    #[arg(short, long, value_name = "PID", group = "subject", value_parser = parse_pids, allow_negative_numbers = true)]
    pid: Vec<Pids>,
    /// The process with this name, and its children of the same name
    #[arg(long, group = "subject")]
    name: Option<String>,
    /// The process whose PID is in this file
    #[arg(long, value_name = "FILE", group = "subject")]
    pidfile: Option<PathBuf>,
    /// All processes of this systemd unit
    #[arg(long, group = "subject")]
    unit: Option<String>,
    /// All processes in this cgroup and below it
    #[arg(long, value_name = "PATH", group = "subject")]
    cgroup: Option<PathBuf>,
    /// All processes in this container; the start of an id will do
    #[arg(long, value_name = "NAME_OR_ID", conflicts_with_all = ["pid", "name", "pidfile", "unit", "cgroup"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    container: Option<String>,
    /// All containers of this pod, or its --container; NAME* is the oldest pod that begins so
    #[arg(long, value_name = "[NAMESPACE/]NAME", group = "subject")]
    pod: Option<PodQuery>,
    /// Include its descendants, present and future
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Clone)]
struct Pids(Vec<u32>);

fn parse_pids(text: &str) -> Result<Pids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    match words.map(|word| word.parse().ok().filter(|&pid| pid > 0)).collect::<Option<Vec<_>>>() {
        Some(pids) if pids.is_empty() => {
            Err("it is empty; if it came from pidof, nothing of that name is running".into())
        }
        Some(pids) => Ok(Pids(pids)),
        None => Err("a PID is a number above 0; --name finds a process by its name".into()),
    }
}

impl SelectArgs {
    pub fn selector(&self) -> Option<Selector> {
        let pids: Vec<_> = self.pid.iter().flat_map(|pids| pids.0.iter().copied()).collect();
        let query = ContainerQuery { pod: self.pod.clone(), container: self.container.clone() };
        let in_container = query.pod.is_some() || query.container.is_some();
        (!pids.is_empty())
            .then_some(Selector::Pids(pids))
            .or(self.name.clone().map(Selector::Name))
            .or(self.pidfile.clone().map(Selector::Pidfile))
            .or(self.unit.clone().map(Selector::Unit))
            .or(self.cgroup.clone().map(Selector::Cgroup))
            .or(in_container.then_some(Selector::Container(query)))
    }

    /// Whether the descendants of the processes are meant too.
    pub fn follows(&self, selector: &Selector) -> bool {
        self.follow || selector.implies_follow()
    }
}
