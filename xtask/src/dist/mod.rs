//! `cargo xtask dist`: what a release consists of.

mod deb;
mod image;
mod licences;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::toolchain::Arch;
use crate::{cross, paths, shell};

/// The workspace has one version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Builds a static binary, a Debian package and a container image.
#[derive(clap::Args)]
pub struct Args {
    /// The architecture to build for [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Where to put them [default: target/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let arch = args.arch.unwrap_or_else(Arch::host);
    let output = paths::created(args.output.unwrap_or_else(|| paths::target().join("dist")))?;

    shell::announce(&format!("Building a static memleak for {}", arch.name()));
    let binary = cross::release(arch)?;
    // memleak writes its own manual pages, so one has to run here.
    let native = if arch == Arch::host() { binary.clone() } else { cross::release(Arch::host())? };
    let licences = licences::text(arch)?;

    let loose_binary = output.join(format!("memleak-{VERSION}-{}", arch.name()));
    fs::copy(&binary, &loose_binary)?;
    let loose_licences = output.join(format!("memleak-{VERSION}-{}-licences.txt", arch.name()));
    fs::write(&loose_licences, &licences)?;
    let package = output.join(format!("memleak_{VERSION}_{}.deb", arch.debian_name()));
    let contents = deb::Contents { arch, binary: &binary, native: &native, licences: &licences };
    contents.pack(&package)?;
    let image = output.join(format!("memleak-{VERSION}-{}.oci.tar", arch.name()));
    image::pack(&contents, &image)?;

    for file in [loose_binary, loose_licences, package, image] {
        println!("{}", file.display());
    }
    Ok(())
}
