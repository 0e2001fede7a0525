//! The ways in which a kernel's return probes kill a process.

use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::features::{self, kernel_version};
use super::removal;
use crate::machine::{HAS_RETURN_PROBE_BUGS, returning};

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
/// That system call's number on x86-64.
const URETPROBE: u32 = 335;

/// This is judged for the machine, not for a process. A process can install a filter or turn on
/// shadow stacks at any time, as after an exec, and those that map a file share its probes.
pub fn return_probe_hazard() -> Option<Hazard> {
    static FOUND: OnceLock<Option<Hazard>> = OnceLock::new();
    let cpuinfo = || std::fs::read_to_string("/proc/cpuinfo").ok();
    *FOUND.get_or_init(|| match () {
        () if !HAS_RETURN_PROBE_BUGS => None,
        () if breaks_shadow_stacks(kernel_version(), cpuinfo) => Some(SHADOW_STACK),
        // If the trial cannot be made, neither can any other probe.
        () => dies_under_filter(URETPROBE).unwrap_or(false).then_some(SECCOMP),
    })
}

/// Whether a child that forbids itself the system call `number` dies of a probed return.
fn dies_under_filter(number: u32) -> Result<bool> {
    let (from_parent, to_child) = std::io::pipe()?;
    // SAFETY: the child makes only system calls, and never returns.
    let child = match unsafe { libc::fork() } {
        0 => {
            drop(to_child);
            // It ends when the parent closes its end, by which time the probe is in place.
            while rustix::io::read(from_parent.as_fd(), &mut [0]) == Err(rustix::io::Errno::INTR) {}
            return_under_filter(number)
        }
        pid => u32::try_from(pid).ok().and_then(NonZeroU32::new).context("cannot fork")?,
    };
    let link = features::probe_own_function(child, returning, true);
    drop(to_child);
    let pid = Pid::from_raw(child.get().cast_signed());
    let ended = rustix::io::retry_on_intr(|| waitpid(pid, WaitOptions::empty()))?;
    removal::close_later(vec![link?]);
    Ok(ended.is_none_or(|(_, status)| status.exit_status() != Some(0)))
}

/// The filter traps rather than kills, so that the kernel logs nothing and writes no core.
fn return_under_filter(number: u32) -> ! {
    extern "C" fn refused(_: libc::c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(1) }
    }
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, number, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_TRAP, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call that copies it, and the handler only exits. A kernel
    // without seccomp refuses the filter, and has no such hazard.
    unsafe {
        libc::signal(libc::SIGSYS, refused as extern "C" fn(_) as libc::sighandler_t);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const filter);
        returning();
        libc::_exit(0)
    }
}

/// A trial would need a program that was built for shadow stacks, so this goes by the release.
fn breaks_shadow_stacks(version: [u32; 3], cpuinfo: impl FnOnce() -> Option<String>) -> bool {
    // The kernel lists this flag only if both it and the processor offer them to programs.
    let has_shadow_stacks = |text: String| text.split_whitespace().any(|it| it == "user_shstk");
    matches!(version, [6, 6, 0..=43] | [6, 7..=9, _] | [6, 10, 0..=2])
        && cpuinfo().is_none_or(has_shadow_stacks)
}

#[cfg(test)]
mod tests {
    use super::features::parse_version;
    use super::*;

    #[test]
    fn a_child_shows_whether_a_filter_bites() {
        assert!(!dies_under_filter(libc::SYS_acct as u32).expect("a probe takes root"));
        assert!(dies_under_filter(libc::SYS_exit_group as u32).expect("a probe takes root"));
    }

    #[test]
    fn the_shadow_stack_bug_is_known_by_release_and_processor() {
        let (with, without) = ("flags\t\t: fpu user_shstk avx512_bf16\n", "flags\t\t: fpu shstk\n");
        let on = |release, cpuinfo: Option<&str>| {
            breaks_shadow_stacks(parse_version(release), || cpuinfo.map(String::from))
        };
        for release in ["6.6.0", "6.6.43", "6.7.12", "6.8.0-60-generic", "6.9.12", "6.10.2"] {
            let answers = [Some(with), Some(without), None].map(|cpuinfo| on(release, cpuinfo));
            assert_eq!(answers, [true, false, true], "{release}");
        }
        for release in ["6.5.13", "6.6.44", "6.10.3", "6.13-rc1"] {
            assert!(!on(release, Some(with)), "{release}");
        }
    }
}
