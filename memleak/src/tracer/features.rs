//! What this kernel offers and what it allows us, found by trying.

use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, bail};
use aya_obj::obj::copy_instructions;
use rustix::thread::{CapabilitySet, capabilities};

use super::sys::{self, LinkKind, Placement, Purpose};

/// The running kernel's major, minor and patch numbers.
pub fn kernel_version() -> [u32; 3] {
    parse_version(&rustix::system::uname().release().to_string_lossy())
}

fn parse_version(release: &str) -> [u32; 3] {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

pub fn check_kernel() -> Result<()> {
    let [major, minor, _] = kernel_version();
    if [major, minor] < [6, 1] {
        bail!("Linux {major}.{minor} is too old: memleak needs 6.1 or later");
    }
    Ok(())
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

pub fn check_privileges() -> Result<()> {
    match missing_capabilities().as_slice() {
        [] => Ok(()),
        missing => {
            bail!("tracing needs root (it lacks {}); run: {}", missing.join(" and "), with_sudo())
        }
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
pub fn idle_program(kind: LinkKind) -> Result<OwnedFd> {
    const RETURN_ZERO: [u8; 16] = [0xb7, 0, 0, 0, 0, 0, 0, 0, 0x95, 0, 0, 0, 0, 0, 0, 0];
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

/// Whether return probes can kill a process on this kernel. Some make a system call on its behalf
/// that seccomp does not let through (CVE-2025-21834). A filter can be installed at any time, and
/// the only test is to be killed, so these kernels get no return probes at all.
pub fn return_probes_are_unsafe() -> bool {
    crate::machine::RETURN_PROBES_CALL_THE_KERNEL && filters_return_probes(kernel_version())
}

fn filters_return_probes(version: [u32; 3]) -> bool {
    matches!(version, [6, 11, _] | [6, 12, 0..=13] | [6, 13, 0..=2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seccomp_bug_is_known_by_release() {
        let affected = ["6.11.0-29-generic", "6.12.13+bpo-amd64", "6.13.2", "6.13-rc1"];
        let fixed = [
            "6.1.0-37-cloud-amd64",
            "6.10.14",
            "6.12.14",
            "6.12.43+deb13-amd64",
            "6.13.3",
            "7.3.0",
        ];
        assert!(affected.iter().all(|release| filters_return_probes(parse_version(release))));
        assert!(!fixed.iter().any(|release| filters_return_probes(parse_version(release))));
    }
}
