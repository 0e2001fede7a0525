//! Boots one guest and relays its console.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::guest::Guest;
use crate::toolchain::Arch;

/// The guest's last line, followed by a number.
const STATUS: &str = "guest exit status ";
/// After this a guest is taken to hang.
const LIMIT: &str = "30m";

pub fn boot(guest: Guest, kernel: &Path, image: &Path) -> Result<()> {
    let (machine, cpu, console) = match guest.arch() {
        Arch::X86_64 => ("pc", "max", "ttyS0"),
        // The architected signing algorithm is many times slower to emulate.
        Arch::Aarch64 => ("virt", "max,pauth-impdef=on,sve=off", "ttyAMA0"),
    };
    // A kernel that we have upset ends the guest, and so fails the run. Its check of the
    // timer would do the same on a busy host.
    let parameters = format!(
        "console={console} quiet oops=panic panic_on_warn=1 panic=-1 mitigations=off \
         cryptomgr.notests no_timer_check {}",
        guest.kernel_parameters()
    );
    let start = Instant::now();
    let mut qemu = Command::new("timeout")
        .args(["--foreground", LIMIT, &format!("qemu-system-{}", guest.arch().name())])
        // With a thread for each CPU, one may run a stale translation of code that the other is
        // patching, and the guest dies of an int3 when a tracepoint is switched.
        .args(["-accel", "tcg,thread=single", "-machine", machine, "-cpu", cpu])
        .args(["-smp", "2", "-m", "3G", "-nodefaults", "-nic", "none", "-no-reboot"])
        .args(["-display", "none", "-serial", "stdio", "-append", &parameters])
        .args(["-kernel".as_ref(), kernel, "-initrd".as_ref(), image])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run QEMU")?;

    let mut status = None;
    let console = BufReader::new(qemu.stdout.take().expect("a pipe"));
    for line in console.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        match line.trim_end().split_once(STATUS) {
            Some((_, number)) => status = Some(number.to_owned()),
            None if line.trim().is_empty() => {}
            None => println!("[{guest}] {}", line.trim_end()),
        }
    }
    let ended = qemu.wait()?;
    match status.as_deref() {
        Some("0") => println!("[{guest}] passed in {} s", start.elapsed().as_secs()),
        Some(status) => bail!("failed with status {status} after {} s", start.elapsed().as_secs()),
        None => bail!("crashed or hung (QEMU: {ended})"),
    }
    Ok(())
}
