//! The programs that run on tracepoints and events, for the whole host. Each lasts as long as the
//! [`Ebpf`], unless it is detached. Raw tracepoints need no tracefs.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, Program, ProgramError, RawTracePoint};
use memleak_process::procfs::usage::field;

use super::features::NoProbes;
use crate::machine::HAS_FAULT_TRACEPOINTS;

/// Programs and their tracepoints, in the order of attaching: releases before acquisitions.
pub type Hooks = &'static [(&'static str, &'static [&'static str])];

pub const LIFE: Hooks = &[
    ("on_exit", &["sched_process_exit"]),
    ("on_exec", &["sched_process_exec"]),
    ("on_fork", &["task_newtask"]),
];
pub const SYSCALLS: Hooks =
    &[("on_syscall_entry", &["sys_enter"]), ("on_syscall_exit", &["sys_exit"])];
const FAULTS: Hooks =
    &[("on_user_fault", &["page_fault_user"]), ("on_kernel_fault", &["page_fault_kernel"])];
pub const SLABS_AND_PAGES: Hooks = &[
    ("on_slab_free", &["kfree", "kmem_cache_free"]),
    ("on_page_free", &["mm_page_free"]),
    ("on_kmalloc", &["kmalloc"]),
    ("on_cache_alloc", &["kmem_cache_alloc"]),
    ("on_page_alloc", &["mm_page_alloc"]),
];
pub const PERCPU: Hooks =
    &[("on_percpu_free", &["percpu_free_percpu"]), ("on_percpu_alloc", &["percpu_alloc_percpu"])];

pub fn attach(ebpf: &mut Ebpf, hooks: Hooks) -> Result<()> {
    for (name, tracepoints) in hooks {
        let program = load(ebpf, name)?;
        for tracepoint in *tracepoints {
            program
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
    }
    Ok(())
}

pub fn attach_faults(ebpf: &mut Ebpf) -> Result<()> {
    if HAS_FAULT_TRACEPOINTS {
        return attach(ebpf, FAULTS);
    }
    let program: &mut PerfEvent = find(ebpf, "on_fault")?.try_into()?;
    program.load().map_err(|error| refusal("on_fault", error))?;
    for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
        let event = PerfEventConfig::Software(SoftwareEvent::PageFaults);
        program
            .attach(event, PerfEventScope::AllProcessesOneCpu { cpu }, SamplePolicy::Period(1), false)
            .context("cannot open the page-fault event; it needs CAP_PERFMON, and kernel.perf_event_paranoid below 3")?;
    }
    Ok(())
}

/// Takes out whichever of the system-call and page-fault programs are loaded.
pub fn detach_regions(ebpf: &mut Ebpf) -> Result<()> {
    for name in SYSCALLS.iter().chain(FAULTS).map(|&(name, _)| name).chain(["on_fault"]) {
        match find(ebpf, name)? {
            Program::RawTracePoint(program) if program.fd().is_ok() => program.unload()?,
            Program::PerfEvent(program) if program.fd().is_ok() => program.unload()?,
            _ => {}
        }
    }
    Ok(())
}

/// How many events the kernel kept from the programs, since it starts none on a CPU where the same
/// one has been interrupted.
pub fn skipped_events<'a>(ebpf: &'a Ebpf, others: impl Iterator<Item = BorrowedFd<'a>>) -> u64 {
    let skipped = |program: BorrowedFd| {
        let path = format!("/proc/self/fdinfo/{}", program.as_raw_fd());
        field(&std::fs::read_to_string(path).ok()?, "recursion_misses:")
    };
    let loaded = ebpf.programs().filter_map(|(_, program)| Some(program.fd().ok()?.as_fd()));
    loaded.chain(others).filter_map(skipped).sum()
}

pub fn load<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    let program: &mut RawTracePoint = find(ebpf, name)?.try_into()?;
    program.load().map_err(|error| refusal(name, error))?;
    Ok(program)
}

fn find<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).with_context(|| format!("no eBPF program {name}"))
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            rejected(name, &io_error, &verifier_log.to_string())
        }
        error => error.into(),
    }
}

/// One line for a program that the kernel would not load; `-v` shows the verifier's whole log.
pub fn rejected(name: &str, error: &std::io::Error, log: &str) -> anyhow::Error {
    log::debug!("the verifier's log of {name}:\n{log}");
    let statistics = ["processed ", "verification time", "stack depth"];
    let reason = log.lines().rfind(|line| !statistics.iter().any(|start| line.starts_with(start)));
    NoProbes(format!(
        "this kernel refused the eBPF program {name} ({}); `memleak doctor` shows what it supports, and -v the details",
        reason.map_or_else(|| error.to_string(), str::to_owned)
    )).into()
}
