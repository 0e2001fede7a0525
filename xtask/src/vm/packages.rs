//! Debian's kernels, busybox and interpreters for the guests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::apt::Apt;
use crate::paths;
use crate::shell::Run;
use crate::toolchain::Arch;

/// The latest cloud kernel of a series such as `6.1`.
pub fn kernel(arch: Arch, series: &str) -> Result<PathBuf> {
    let entry = paths::cached(&format!("linux-{series}-{}", arch.name()), |entry| {
        let apt = Apt::new(arch, (series == "5.10").then_some("bullseye"))?;
        let (series, flavour) = (series.replace('.', r"\."), arch.debian_name());
        let pattern = format!(r"^linux-image-{series}\..*-cloud-{flavour}$");
        let found = apt.command("apt-cache").args(["search", "--names-only", &pattern]).read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let latest = names.max_by_key(|name| numbers_in(name));
        let package = latest.with_context(|| {
            format!("apt offers no package like {pattern}: add Debian 12 to its sources")
        })?;
        apt.extract(&[package], "./boot/vmlinuz-*", entry)
    })?;
    only_file(&entry)
}

pub fn busybox(arch: Arch) -> Result<PathBuf> {
    only_file(&paths::cached(&format!("busybox-{}", arch.name()), |entry| {
        Apt::new(arch, None)?.extract(&["busybox-static"], "*/bin/busybox", entry)
    })?)
}

/// A root with Perl and Python, and the libraries that the tests' scripts need.
pub fn interpreters(arch: Arch) -> Result<PathBuf> {
    const PACKAGES: &[&str] = &[
        "libcrypt1",
        "libexpat1",
        "libffi8",
        "libpython3.11-minimal",
        "libpython3.11-stdlib",
        "perl-base",
        "python3-minimal",
        "python3.11-minimal",
        "zlib1g",
    ];
    paths::cached(&format!("interpreters-{}", arch.name()), |entry| {
        Apt::new(arch, None)?.extract(PACKAGES, "./*", entry)
    })
}

fn only_file(entry: &Path) -> Result<PathBuf> {
    paths::files_under(entry)?.pop().with_context(|| format!("{} is empty", entry.display()))
}

fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
