//! The other tools that memleak is measured against.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use memleak_tests::{Process, eventually};

use crate::shell::Run;
use crate::toolchain::Arch;
use crate::{debian, paths};

/// An interval for a bcc that is to print no report.
pub const NEVER: &str = "3600";

/// Debian's bcc memleak on `pid`, with its probes live. It ends on drop.
pub fn bcc(pid: u32, flags: &[&str], interval: &str) -> Result<Process> {
    debian::install(&["bpfcc-tools"])?;
    let mut command = Command::new("/usr/sbin/memleak-bpfcc");
    command.args(["-p", &pid.to_string()]).args(flags).arg(interval);
    command.env("PYTHONUNBUFFERED", "1").env("BCC_KERNEL_SOURCE", kernel_headers()?);
    let mut bcc = Process::spawn(&mut command);
    while !bcc.line().starts_with("Attaching to pid") {}
    // It says that before it attaches, and nothing afterwards: it just goes to sleep.
    eventually("bcc to attach", || {
        if !bcc.is_running() {
            bcc.fail("ended");
        }
        let call = fs::read_to_string(format!("/proc/{}/syscall", bcc.pid())).ok()?;
        let number = call.split(' ').next()?.parse().ok()?;
        [libc::SYS_clock_nanosleep, libc::SYS_pselect6].contains(&number).then_some(())
    });
    Ok(bcc)
}

/// Debian's heaptrack, injected into `pid` for as long as that lives.
pub fn heaptrack(pid: u32, folder: &Path) -> Result<Process> {
    debian::install(&["heaptrack", "gdb"])?;
    let mut command = Command::new("heaptrack");
    command.arg("--output").arg(folder.join("trace")).args(["-p", &pid.to_string()]);
    let mut heaptrack = Process::spawn(&mut command);
    while heaptrack.line() != "injection finished" {}
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    if !maps.contains("libheaptrack_inject") {
        heaptrack.fail("was not injected");
    }
    Ok(heaptrack)
}

/// bcc compiles against kernel headers, which the running kernel may not have. Its memleak uses
/// nothing that differs between versions, so Debian's serve, once their two halves are one tree.
fn kernel_headers() -> Result<PathBuf> {
    paths::cached("kernel-headers", |tree| {
        let flavour = Arch::host().debian_name();
        let query = Command::new("apt-cache")
            .args(["depends", &format!("linux-headers-{flavour}")])
            .read()?;
        let package = query.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        let specific = package.context("apt knows no kernel headers: run `apt-get update`")?;
        let common = specific.replace(flavour, "common");

        let unpacked = tempfile::tempdir()?;
        let mut download = Command::new("apt-get");
        download.args(["-qq", "download", specific, &common]).current_dir(&unpacked).run()?;
        for archive in paths::files_under(unpacked.path())? {
            Command::new("dpkg-deb").arg("--extract").arg(archive).arg(unpacked.path()).run()?;
        }
        for half in [&common, specific] {
            let source = unpacked.path().join("usr/src").join(half);
            Command::new("cp").arg("-aT").arg(source).arg(tree).run()?;
        }
        Ok(())
    })
}
