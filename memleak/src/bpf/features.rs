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

/// A way in which a kernel's return probes kill a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub harm: &'static str,
    pub fixed_in: &'static str,
}

/// The probe makes a system call on the process's behalf, which its filter does not let through.
const SECCOMP: Hazard = Hazard {
    harm: "kill a process under seccomp (CVE-2025-21834)",
    fixed_in: "Linux 6.12.14 and 6.13.3",
};
/// The probe replaces the return address on the stack, but not its copy on the shadow stack.
const SHADOW_STACK: Hazard = Hazard {
    harm: "kill a process that has shadow stacks on",
    fixed_in: "Linux 6.6.44 and 6.10.3",
};

/// This is judged for the machine, not for a process. A process can install a filter or turn on
/// shadow stacks at any time, as after an exec, and those that map a file share its probes.
pub fn return_probe_hazard() -> Option<Hazard> {
    let cpuinfo = || std::fs::read_to_string("/proc/cpuinfo").ok();
    hazard(kernel_version(), cpuinfo).filter(|_| crate::machine::HAS_RETURN_PROBE_BUGS)
}

pub fn return_probes_are_unsafe() -> bool {
    return_probe_hazard().is_some()
}

fn hazard(version: [u32; 3], cpuinfo: impl FnOnce() -> Option<String>) -> Option<Hazard> {
    // The kernel lists this flag only if both it and the processor offer them to programs.
    let has_shadow_stacks = |text: String| text.split_whitespace().any(|it| it == "user_shstk");
    match version {
        [6, 11, _] | [6, 12, 0..=13] | [6, 13, 0..=2] => Some(SECCOMP),
        [6, 6, 0..=43] | [6, 7..=9, _] | [6, 10, 0..=2] => {
            cpuinfo().is_none_or(has_shadow_stacks).then_some(SHADOW_STACK)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WITH: &str = "flags\t\t: fpu avx_vnni user_shstk avx512_bf16\n";
    const WITHOUT: &str = "flags\t\t: fpu shstk ibt\n";

    fn on(release: &str, cpuinfo: &str) -> Option<Hazard> {
        hazard(parse_version(release), || Some(cpuinfo.into()))
    }

    #[test]
    fn the_seccomp_bug_is_known_by_release() {
        for release in ["6.11.0-29-generic", "6.12.13+bpo-amd64", "6.13.2", "6.13-rc1"] {
            assert_eq!(on(release, WITHOUT), Some(SECCOMP), "{release}");
        }
        for release in
            ["6.1.0-37-cloud-amd64", "6.10.14", "6.12.14", "6.12.43+deb13", "6.13.3", "7.3.0"]
        {
            assert_eq!(on(release, WITH), None, "{release}");
        }
    }

    #[test]
    fn the_shadow_stack_bug_is_known_by_release_and_processor() {
        for release in ["6.6.0", "6.6.43", "6.7.12", "6.8.0-60-generic", "6.9.12", "6.10.2"] {
            assert_eq!(
                [on(release, WITH), on(release, WITHOUT)],
                [Some(SHADOW_STACK), None],
                "{release}"
            );
            assert_eq!(hazard(parse_version(release), || None), Some(SHADOW_STACK), "{release}");
        }
        for release in ["6.5.13", "6.6.44", "6.10.3"] {
            assert_eq!(on(release, WITH), None, "{release}");
        }
    }
}
