//! Closing links without waiting for it, and what that costs.
//!
//! A close waits tens of milliseconds for RCU, far longer than a burst may last. A multi link's
//! probes are out before that wait. A perf event's stay in for most of it, with their program gone,
//! so the target goes on trapping and no counter shows it.

use std::os::fd::AsRawFd;
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use memleak_process::clock::thread_cpu;

use crate::bpf::{Links, removal};

#[derive(Default)]
pub struct Closing {
    /// Each ends with the CPU time that it cost.
    threads: Vec<JoinHandle<f64>>,
}

impl Closing {
    /// `trap_rate` is the CPU time that these probes would take in each second if they stayed.
    pub fn start(&mut self, links: Links, trap_rate: f64) {
        if links.is_empty() {
            return;
        }
        let lingers = links.iter().any(is_perf_event);
        // If no thread can be had, a closure is dropped at once, and its links with it.
        let thread = Builder::new().name("closer".into()).spawn(move || {
            let began = Instant::now();
            let cpu = (removal::close(links) + thread_cpu()).as_secs_f64();
            cpu + if lingers { trap_rate * began.elapsed().as_secs_f64() } else { 0.0 }
        });
        self.threads.extend(thread);
    }

    pub fn is_done(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    /// Waits until every link is closed, and returns the CPU time that took, the target's included.
    pub fn finish(&mut self) -> f64 {
        self.threads.drain(..).filter_map(|thread| thread.join().ok()).sum()
    }
}

fn is_perf_event(link: &impl AsRawFd) -> bool {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", link.as_raw_fd()));
    info.is_ok_and(|info| info.contains("link_type:\tperf"))
}
