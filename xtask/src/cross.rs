//! Statically linked builds, for this machine's architecture or the other.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::toolchain::{Arch, Toolchain};
use crate::{debian, paths};

const STATIC: &str = "-Ctarget-feature=+crt-static";

/// `cargo SUBCOMMAND`, set to link statically for `arch`. It writes to [`output`].
pub fn cargo(arch: Arch, subcommand: &str) -> Result<Command> {
    let mut command;
    if arch == Arch::host() {
        command = shell::cargo();
        command.arg(subcommand);
    } else {
        // Debian writes the underscore of x86_64 as a hyphen in package names.
        let compiler = format!("gcc-{}-linux-gnu", arch.name().replace('_', "-"));
        debian::install(&[&compiler, &format!("libc6-dev-{}-cross", arch.debian_name())])?;
        let linker = format!("target.{}.linker='{}-linux-gnu-gcc'", triple(arch), arch.name());
        command = Toolchain::fetch()?.cargo();
        command.args([subcommand, "-Zbuild-std", "--config", &linker]);
    }
    command.args(["--locked", "--target", &triple(arch)]).env("CARGO_ENCODED_RUSTFLAGS", STATIC);
    Ok(command)
}

/// Where [`cargo`] puts a profile's programs; `profile` is `debug` or `release`.
pub fn output(arch: Arch, profile: &str) -> PathBuf {
    paths::target().join(triple(arch)).join(profile)
}

/// Builds the static release binary, and returns its path.
pub fn release(arch: Arch) -> Result<PathBuf> {
    let arguments = ["--release", "--package=memleak", "--bin=memleak"];
    let built = if arch == Arch::host() {
        // Only the last link needs the flag, so the dependencies of any release build serve.
        shell::cargo().args(["rustc", "--locked"]).args(arguments).args(["--", STATIC]).run()?;
        paths::target().join("release/memleak")
    } else {
        cargo(arch, "build")?.args(arguments).run()?;
        output(arch, "release").join("memleak")
    };
    // The next ordinary build replaces cargo's own copy.
    let kept = paths::created(paths::target().join("static").join(arch.name()))?.join("memleak");
    let draft = tempfile::NamedTempFile::new_in(paths::target())?.into_temp_path();
    std::fs::copy(built, &draft)?;
    draft.persist(&kept)?;
    Ok(kept)
}

pub fn triple(arch: Arch) -> String {
    format!("{}-unknown-linux-gnu", arch.name())
}
