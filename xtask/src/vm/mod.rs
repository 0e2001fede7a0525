//! `cargo xtask vm`: the end-to-end tests on other kernels, in emulated guests without a network.

mod guest;
mod image;
mod packages;
mod qemu;
mod suite;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, bail};
use memleak_tests::Program;

use self::guest::Guest;
use self::image::Image;
use crate::shell::{self, Run};
use crate::toolchain::Arch;
use crate::{cross, debian, paths};

/// Runs the tests in QEMU guests: on the oldest supported kernel, a preemptible one, and arm64.
#[derive(clap::Args)]
pub struct Args {
    /// Only the tests whose names contain one of these
    filters: Vec<String>,
    /// Which guests to boot
    #[arg(long, short, value_delimiter = ',', default_value = "5.10,6.1,6.12,bare")]
    guest: Vec<Guest>,
    /// Only the tests of these files, such as `accounting`
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    test: Vec<String>,
    /// Run every test that fits on both x86 kernels, which takes twice as long
    #[arg(long, conflicts_with = "test")]
    all: bool,
    /// Run a shell command in place of the tests; `memleak`, `leak` and busybox are on its PATH
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["filters", "test", "all"])]
    run: Option<String>,
    /// Use this memleak in place of a static release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    debian::install(&["cpio"])?;
    let mut machines = Vec::new();
    for &guest in &args.guest {
        shell::announce(&format!("Preparing the guest {guest}"));
        debian::install(guest.host_packages())?;
        let memleak = match &args.binary {
            Some(binary) => binary.canonicalize()?,
            None => cross::release(guest.arch())?,
        };
        let image = match guest {
            Guest::Bare => bare_image(&memleak)?,
            _ => full_image(guest, &memleak, &args)?,
        };
        machines.push((guest, packages::kernel(guest.arch(), guest.series())?, image.pack()?));
    }

    shell::announce("Booting");
    let failed: Vec<_> = thread::scope(|scope| {
        let boots: Vec<_> = machines
            .iter()
            .map(|(guest, kernel, image)| {
                (guest, scope.spawn(|| qemu::boot(*guest, kernel, image)))
            })
            .collect();
        let failures = boots.into_iter().filter_map(|(guest, boot)| {
            let error = boot.join().expect("a guest's thread does not panic").err()?;
            Some(format!("guest {guest}: {error:#}"))
        });
        failures.collect()
    });
    if !failed.is_empty() {
        bail!("{}", failed.join("; "));
    }
    Ok(())
}

/// No shell and no library: the first process leaks, and starts memleak on itself.
fn bare_image(memleak: &Path) -> Result<Image> {
    let image = Image::new()?;
    image.add("/memleak", memleak)?;
    image.add("/init", &Program::new("bare_init.c").flags(&["-static"]).build())?;
    Ok(image)
}

fn full_image(guest: Guest, memleak: &Path, args: &Args) -> Result<Image> {
    let image = Image::new()?;
    image.add("/bin/memleak", memleak)?;
    image.add("/bin/busybox", &packages::busybox(guest.arch())?)?;
    image.add_libraries(guest.arch())?;
    if guest.arch() == Arch::host() {
        let modules = format!("/usr/lib/{}-linux-gnu/perl-base", guest.arch().name());
        ["/usr/bin/perl", &modules].iter().try_for_each(|path| image.add(path, Path::new(path)))?;
    } else {
        let root = packages::interpreters(guest.arch())?;
        for file in paths::files_under(&root)?.iter().filter(|file| file.is_file()) {
            image.add(Path::new("/").join(file.strip_prefix(&root)?), file)?;
        }
    }
    image.write("/init", include_str!("init.sh"))?;
    let job = match &args.run {
        Some(command) => {
            let leak = image.place("/bin/leak")?;
            let source = memleak_tests::workspace::sources().join("leak.c");
            image::compiler(guest.arch()).args(["-O2", "-g", "-o"]).arg(leak).arg(source).run()?;
            command.clone()
        }
        None => {
            let named: Vec<_> = args.test.iter().map(String::as_str).collect();
            let files = if named.is_empty() { guest.test_files(args.all) } else { named };
            suite::install(&image, guest, &files, &args.filters)?
        }
    };
    image.write("/job", &job)?;
    Ok(image)
}
