//! Hooking the four system calls that change an address space.
//!
//! The system-call tracepoints slow down every call on the host. Hooks on the kernel's functions for
//! these four leave the rest alone, so they are used wherever they work and lose no more events.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap, munmap};

use super::maps::BpfMaps;
use super::relocated::Relocated;
use super::sys::{self, Purpose};
use super::{Links, btf, features, hooks, preemption, removal};
use crate::machine::SYSCALL_PREFIX;

/// Each with the programs for its start and its end. Releases are hooked before acquisitions.
const CALLS: [(&str, Option<&str>, &str); 4] = [
    ("munmap", Some("on_function_entry"), "on_munmap_exit"),
    ("mremap", Some("on_function_entry"), "on_function_exit"),
    ("mmap", None, "on_function_exit"),
    ("brk", None, "on_function_exit"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SyscallHooks {
    Functions,
    Tracepoints,
}

/// The hooks, in place.
pub enum Syscalls {
    Functions(FunctionHooks),
    /// The [`Ebpf`] holds them.
    Tracepoints {
        reason: String,
    },
}

impl Syscalls {
    /// With nothing `wanted`, takes the better kind.
    pub fn attach(maps: &BpfMaps, ebpf: &mut Ebpf, wanted: Option<SyscallHooks>) -> Result<Self> {
        let reason = match wanted {
            Some(SyscallHooks::Functions) => {
                return FunctionHooks::attach(maps).map(Self::Functions);
            }
            Some(SyscallHooks::Tracepoints) => "they were asked for".to_owned(),
            None if only_tracepoints_are_lossless() => {
                "this kernel may preempt a hook on a function, and then skips calls".to_owned()
            }
            None => match FunctionHooks::attach(maps) {
                Ok(hooks) => return Ok(Self::Functions(hooks)),
                Err(error) => {
                    log::debug!("{error:#}");
                    error.to_string()
                }
            },
        };
        hooks::attach(ebpf, hooks::SYSCALLS)?;
        Ok(Self::Tracepoints { reason })
    }

    /// Those that the [`Ebpf`] does not hold.
    pub fn programs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let programs = match self {
            Self::Functions(hooks) => hooks.programs.as_slice(),
            Self::Tracepoints { .. } => &[],
        };
        programs.iter().map(AsFd::as_fd)
    }
}

/// While a task is preempted inside a program, the kernel skips that program on its CPU. Before
/// Linux 7.0 a tracepoint's program could not be preempted.
fn only_tracepoints_are_lossless() -> bool {
    features::kernel_version()[0] < 7 && preemption::is_possible()
}

#[derive(Default)]
pub struct FunctionHooks {
    programs: Vec<OwnedFd>,
    links: Links,
}

impl FunctionHooks {
    fn attach(maps: &BpfMaps) -> Result<Self> {
        let names = CALLS.map(|(call, ..)| format!("{SYSCALL_PREFIX}{call}"));
        let ids = btf::function_ids(&names)?;
        let object = Relocated::new(maps)?;
        let mut hooks = Self::default();
        for (((_, entry, exit), name), id) in CALLS.into_iter().zip(&names).zip(ids) {
            let entry = entry.map(|program| (program, Purpose::FunctionEntry(id)));
            let exit = (exit, Purpose::FunctionExit(id));
            for (program, purpose) in entry.into_iter().chain([exit]) {
                let refused = || format!("this kernel does not allow a hook on {name}");
                let program = object.load(program, purpose).with_context(refused)?;
                hooks.links.push(sys::link_function(program.as_fd()).with_context(refused)?);
                hooks.programs.push(program);
            }
        }
        // A hook attaches and stays silent if ftrace is switched off, or its function was inlined.
        make_each_call()?;
        ensure!(
            maps.shared.all_functions_heard(),
            "hooks on the kernel's functions do not run; is kernel.ftrace_enabled 0?"
        );
        Ok(hooks)
    }
}

impl Drop for FunctionHooks {
    fn drop(&mut self) {
        removal::close(std::mem::take(&mut self.links));
    }
}

fn make_each_call() -> rustix::io::Result<()> {
    let size = rustix::param::page_size();
    // SAFETY: the calls touch only a mapping of their own, and `brk(0)` only asks where the break is.
    unsafe {
        libc::syscall(libc::SYS_brk, 0usize);
        let page = mmap_anonymous(null_mut(), size, ProtFlags::empty(), MapFlags::PRIVATE)?;
        munmap(mremap(page, size, size, MremapFlags::empty())?, size)
    }
}
