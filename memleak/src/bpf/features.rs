//! What this kernel offers and what it allows us, found by trying.

use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{fmt, io};

use anyhow::{Context, Result};
use aya_obj::obj::copy_instructions;
use memleak_process::procfs::maps;
use rustix::thread::{CapabilitySet, capabilities};

use super::sys::{self, LinkKind, Placement, Purpose};

const RETURN_ZERO: [u8; 16] = [0xb7, 0, 0, 0, 0, 0, 0, 0, 0x95, 0, 0, 0, 0, 0, 0, 0];

/// The running kernel's major, minor and patch numbers.
pub fn kernel_version() -> [u32; 3] {
    parse_version(&rustix::system::uname().release().to_string_lossy())
}

pub(super) fn parse_version(release: &str) -> [u32; 3] {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

/// The kernel, or what it allows memleak, rules out probes. No flag is to blame.
#[derive(Debug)]
pub struct NoProbes(pub String);

impl fmt::Display for NoProbes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NoProbes {}

/// Tries whether probes may use maps that allocate as they fill. Older kernels answer a tracing
/// program that does so with a warning, but refuse a perf event's program quietly.
pub fn check_kernel() -> Result<(), NoProbes> {
    check_privileges()?;
    let tried = sys::create_sparse_map().and_then(|map| {
        let [a, b, c, d] = map.as_raw_fd().to_le_bytes();
        let load_map = [0x18, 0x11, 0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
        let program = copy_instructions(&[load_map, RETURN_ZERO].concat());
        sys::load_program(Purpose::PerfEvent, &program.map_err(io::Error::other)?, None, &mut [])
    });
    let Err(error) = tried else { return Ok(()) };
    Err(NoProbes(match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "the kernel does not let this process use eBPF; run it as the host's root, outside any \
             user namespace or seccomp profile that blocks bpf()"
                .into()
        }
        Some(libc::ENOSYS) => "this kernel has no eBPF (CONFIG_BPF_SYSCALL)".into(),
        Some(libc::EINVAL) => {
            "this kernel's eBPF is too old for the probes, which need that of Linux 6.1".into()
        }
        _ => format!("the kernel refused a trial eBPF program ({error})"),
    }))
}

pub fn held_capabilities() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// The capabilities that tracing needs and this process lacks, by name.
fn missing_capabilities() -> Vec<&'static str> {
    let needs = [("CAP_BPF", CapabilitySet::BPF), ("CAP_PERFMON", CapabilitySet::PERFMON)];
    let lacks = |needed| !held_capabilities().intersects(needed | CapabilitySet::SYS_ADMIN);
    needs.into_iter().filter(|&(_, needed)| lacks(needed)).map(|(name, _)| name).collect()
}

pub fn check_privileges() -> Result<(), NoProbes> {
    match missing_capabilities().as_slice() {
        [] => Ok(()),
        missing => Err(NoProbes(format!(
            "tracing needs root (it lacks {}); run: {}",
            missing.join(" and "),
            with_sudo()
        ))),
    }
}

/// This command, as it would be run with sudo.
pub fn with_sudo() -> String {
    let words: Vec<_> =
        std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let command =
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| "memleak ...".into());
    format!("sudo {command}")
}

/// A uprobe program that does nothing.
fn idle_program(kind: LinkKind) -> Result<OwnedFd> {
    Ok(sys::load_program(Purpose::Uprobe(kind), &copy_instructions(&RETURN_ZERO)?, None, &mut [])?)
}

/// Whether links of this kind work, for every thread of a process.
pub fn supports(kind: LinkKind) -> bool {
    if kind == LinkKind::Perf {
        return std::path::Path::new("/sys/bus/event_source/devices/uprobe").exists();
    }
    let Ok(program) = idle_program(kind) else { return false };
    let refusal = |pid| {
        let at = Placement { path: c"/", pid, on_return: false };
        sys::link_many(program.as_fd(), kind, at, &[(0, 0)])
            .err()
            .and_then(|error| error.raw_os_error())
    };
    // A kernel that knows the link gets as far as refusing a directory. The change that made links
    // cover all threads, not only one (6.6.35, 6.10), also made a negative PID invalid.
    refusal(NonZeroU32::MIN) == Some(libc::EBADF) && refusal(NonZeroU32::MAX) == Some(libc::EINVAL)
}

pub fn best_link() -> Option<LinkKind> {
    [LinkKind::Session, LinkKind::Multi, LinkKind::Perf].into_iter().find(|&kind| supports(kind))
}

/// Puts an idle probe on one of memleak's own functions, in itself or in a fork of it.
pub fn probe_own_function(
    pid: NonZeroU32,
    function: extern "C" fn(),
    on_return: bool,
) -> Result<OwnedFd> {
    let kind = if supports(LinkKind::Multi) { LinkKind::Multi } else { LinkKind::Perf };
    let (program, address) = (idle_program(kind)?, function as usize as u64);
    let maps = maps::of_process(std::process::id()).unwrap_or_default();
    let map = maps.iter().find(|map| map.range.contains(&address));
    let map = map.context("memleak's own code is not mapped")?;
    let at = Placement { path: c"/proc/self/exe", pid, on_return };
    let point = (address - map.range.start + map.offset, 0);
    Ok(match kind {
        LinkKind::Perf => sys::link_one(program.as_fd(), at, point)?,
        _ => sys::link_many(program.as_fd(), kind, at, &[point])?,
    })
}
