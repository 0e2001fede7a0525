//! Processes that are followed by reading `/proc`, where there are no probes to tell of them.

use memleak_common::process::AddressSpaceId;
use memleak_process::containers::Containers;
use memleak_process::procfs::{Process, process};
use memleak_report::model::{self, Exit, Usage};

use super::traced::Traced;

pub struct Polled {
    follow: bool,
    /// Each with where its arguments lie, which an exec changes.
    processes: Vec<(Traced, Option<u64>)>,
    address_spaces: u32,
    containers: Containers,
}

impl Polled {
    pub fn new(processes: Vec<Process>, follow: bool) -> Self {
        let containers = Containers::default();
        let mut polled = Self { follow, processes: Vec::new(), address_spaces: 0, containers };
        processes.into_iter().for_each(|process| polled.add(process));
        polled.poll();
        polled
    }

    fn add(&mut self, process: Process) {
        let traced =
            Traced::new(process.pid, Some(process), AddressSpaceId(0), &mut self.containers);
        self.processes.push((traced, None));
    }

    /// Notices exits, execs and new descendants, and reads everyone's memory.
    pub fn poll(&mut self) {
        if self.follow {
            let parents: Vec<_> = self.running().map(|traced| traced.pid).collect();
            let children = process::descendants(&parents).into_iter();
            children.filter_map(|pid| Process::open(pid).ok()).for_each(|child| self.add(child));
        }
        for (traced, arguments) in self.processes.iter_mut().filter(|(it, _)| it.is_running()) {
            let now =
                process::stat(traced.pid).and_then(|stat| stat.arg_start).filter(|&at| at != 0);
            if traced.process.as_ref().is_none_or(Process::has_exited) {
                (traced.exit, traced.process) = (Some(Exit::default()), None);
            } else if now.is_some() && now != *arguments {
                self.address_spaces += 1;
                (traced.described.space_id, *arguments) =
                    (AddressSpaceId(self.address_spaces), now);
                traced.reset_usage();
            } else {
                traced.update_usage();
            }
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Traced> {
        self.processes.iter().map(|(traced, _)| traced).filter(|traced| traced.is_running())
    }

    /// The memory of the running processes, when they were first seen and now.
    pub fn usage(&self) -> Option<[Usage; 2]> {
        Traced::total_usage(self.running())
    }

    /// For a report. Those that have exited are in it for the last time, unless they are all.
    pub fn take_entries(&mut self) -> Vec<model::Process> {
        let entries = self.processes.iter().map(|(traced, _)| traced.entry()).collect();
        if self.running().next().is_some() {
            self.processes.retain(|(traced, _)| traced.is_running());
        }
        entries
    }
}
