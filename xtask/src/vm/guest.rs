//! The guests, and what each is for.

use std::fmt;

use clap::ValueEnum;

use crate::toolchain::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Guest {
    /// Too old for probes
    #[value(name = "5.10")]
    WithoutProbes,
    /// The minimum for probes: an older verifier, and no multi links
    #[value(name = "6.1")]
    Oldest,
    /// Probes can be preempted here
    #[value(name = "6.12")]
    Preemptible,
    /// Nothing but the static binary and a leaking program
    Bare,
    /// Return addresses carry pointer-authentication bits here
    Arm64,
}

impl Guest {
    pub fn arch(self) -> Arch {
        if self == Self::Arm64 { Arch::Aarch64 } else { Arch::X86_64 }
    }

    /// The version of Linux, of which Debian's latest build is taken.
    pub fn series(self) -> &'static str {
        match self {
            Self::WithoutProbes => "5.10",
            Self::Oldest | Self::Bare => "6.1",
            Self::Preemptible | Self::Arm64 => "6.12",
        }
    }

    /// Mapping calls are hooked on the kernel's functions only where it is known not to preempt.
    pub fn kernel_parameters(self) -> &'static str {
        match self {
            Self::Preemptible => "preempt=full",
            Self::Oldest => "preempt=voluntary",
            Self::WithoutProbes | Self::Bare | Self::Arm64 => "",
        }
    }

    /// The files of tests that it runs. Under emulation each attach takes seconds, so unless `all`
    /// are wanted, the x86 guests leave to each other what does not depend on their difference.
    pub fn test_files(self, all: bool) -> Vec<&'static str> {
        const BOTH: &[&str] = &["processes", "regions", "syscall_hooks", "kernel"];
        const OLDEST: &[&str] = &["accounting", "stacks"];
        const PREEMPTIBLE: &[&str] = &["accounting_threads", "allocators", "processes_unharmed"];
        const ARM64: &[&str] =
            &["accounting_threads", "stacks_names", "regions", "source_frames", "runtimes"];
        const REST: &[&str] =
            &["stacks_names", "processes_isolated", "out_of_memory", "source_frames"];
        match self {
            Self::Oldest | Self::Preemptible if all => [OLDEST, PREEMPTIBLE, BOTH, REST].concat(),
            Self::Oldest => [OLDEST, BOTH, &["out_of_memory", "source_frames"]].concat(),
            Self::Preemptible => [PREEMPTIBLE, BOTH].concat(),
            Self::Arm64 => [OLDEST, ARM64].concat(),
            Self::WithoutProbes => vec!["without_probes"],
            Self::Bare => Vec::new(),
        }
    }

    /// The emulator, and what builds the guest's programs.
    pub fn host_packages(self) -> &'static [&'static str] {
        match self.arch() {
            Arch::X86_64 => &["qemu-system-x86", "g++", "musl-tools", "libjemalloc-dev"],
            Arch::Aarch64 => &["qemu-system-arm", "g++-aarch64-linux-gnu"],
        }
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no guest is hidden").get_name())
    }
}
