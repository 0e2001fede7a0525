//! `cargo xtask systemd`: the packaged units under a real systemd, through a service's death.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use memleak_tests::Program;

use super::guest::Guest;
use super::image::Image;
use super::{packages, qemu};
use crate::shell;
use crate::{cross, debian, paths};

const GUEST: Guest = Guest::Oldest;
/// The folder that becomes the root, since services cannot have private mounts on an initramfs.
const ROOT: &str = "/system";
const UNITS: &str = "/usr/lib/systemd/system";
/// The host's own. Only newer versions have the executor.
const PROGRAMS: &[&str] = &[
    "/lib/systemd/systemd",
    "/lib/systemd/systemd-executor",
    "/lib/systemd/systemd-journald",
    "/bin/journalctl",
    "/bin/systemctl",
];
const HOST_UNITS: &[&str] = &[
    "basic.target",
    "multi-user.target",
    "shutdown.target",
    "sysinit.target",
    "systemd-journald-dev-log.socket",
    "systemd-journald.service",
    "systemd-journald.socket",
    "timers.target",
];

/// Has a leaking service killed at its limit in a QEMU guest, and checks the morning's report.
#[derive(clap::Args)]
pub struct Args {
    /// Use this memleak in place of a static release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    debian::install(&[&["cpio", "systemd"], GUEST.host_packages()].concat())?;
    let memleak = match args.binary {
        Some(binary) => binary.canonicalize()?,
        None => cross::release(GUEST.arch())?,
    };
    let (kernel, image) = (packages::kernel(GUEST.arch(), GUEST.series())?, image(&memleak)?);
    shell::announce("Booting");
    qemu::boot(GUEST, &kernel, &image.pack()?)
}

fn image(memleak: &Path) -> Result<Image> {
    let (image, busybox) = (Image::new()?, packages::busybox(GUEST.arch())?);
    image.add("/bin/busybox", &busybox)?;
    image.write("/init", include_str!("init.sh"))?;
    image.write(&format!("{ROOT}/night.sh"), include_str!("night.sh"))?;

    let add = |path: &str, source: &Path| image.add(format!("{ROOT}{path}"), source);
    let service = Program::new("sessions.cpp").named("gateway").build();
    let ours = [
        ("/bin/busybox", &*busybox),
        ("/usr/bin/memleak", memleak),
        ("/usr/bin/gateway", &service),
    ];
    let hosts = PROGRAMS.iter().map(|&path| (path, Path::new(path)));
    for (path, source) in hosts.filter(|(_, source)| source.exists()).chain(ours) {
        add(path, source)?;
        // It fails on a static program, which needs nothing.
        let libraries = Command::new("ldd").arg(source).output()?.stdout;
        let libraries = String::from_utf8_lossy(&libraries);
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            add(library, Path::new(library))?;
        }
    }

    for unit in HOST_UNITS {
        add(&format!("{UNITS}/{unit}"), &Path::new("/lib/systemd/system").join(unit))?;
    }
    for folder in ["packaging/systemd", "xtask/src/vm/systemd/units"] {
        for unit in paths::files_under(&paths::root().join(folder))? {
            add(&format!("{UNITS}/{}", unit.file_name().unwrap_or_default().display()), &unit)?;
        }
    }
    Ok(image)
}
