//! The pinned tools for targets that have no prebuilt standard library, fetched on first use.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell::{self, Run};
use crate::{debian, paths};

/// The linker reads the compiler's bitcode, so these three move together.
pub const RUST: &str = "1.95.0";
pub const BPF_LINKER: &str = "0.13.0";
pub const LLVM: &str = "22";

/// An architecture that memleak runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64", alias = "amd64")]
    X86_64,
    #[value(alias = "arm64")]
    Aarch64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    pub fn host() -> Self {
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 }
    }

    /// As Debian names it.
    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// As Rust and the kernel name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

/// The pinned compiler with the source of its standard library.
pub struct Toolchain {
    /// The rustup toolchain to ask for, where the active one is another version.
    rustup_name: Option<&'static str>,
    /// The standard library's workspace.
    pub library: PathBuf,
}

impl Toolchain {
    pub fn fetch() -> Result<Self> {
        let active = Command::new("rustc").arg("--version").read()?;
        let rustup_name = (active.split(' ').nth(1) != Some(RUST)).then_some(RUST);
        if rustup_name.is_some() {
            Command::new("rustup")
                .args(["toolchain", "install", RUST, "--profile=minimal", "--component=clippy"])
                .run()
                .with_context(|| format!("this needs Rust {RUST}, and found {active}"))?;
        }
        Ok(Self { rustup_name, library: library_source(rustup_name)? })
    }

    /// Cargo, allowed to use `-Zbuild-std` although it is a stable release.
    pub fn cargo(&self) -> Command {
        let mut command = shell::cargo();
        command.envs(self.rustup_name.map(|name| ("RUSTUP_TOOLCHAIN", name)));
        command.env("RUSTC_BOOTSTRAP", "1");
        // The only way to name a source outside the sysroot. Cargo is pinned, so it will stay.
        command.env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        command
    }
}

/// The `rust-src` component: rustup's, or conda-forge's where rustup cannot fetch it.
fn library_source(rustup_name: Option<&str>) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let tool = |program| {
        let mut command = Command::new(program);
        command.envs(rustup_name.map(|name| ("RUSTUP_TOOLCHAIN", name)));
        command
    };
    let in_sysroot = PathBuf::from(tool("rustc").arg("--print=sysroot").read()?).join(LIBRARY);
    let entry = format!("rust-src-{RUST}");
    if in_sysroot.exists()
        || !paths::cache()?.join(&entry).exists()
            && tool("rustup").args(["component", "add", "rust-src"]).succeeds()
    {
        return Ok(in_sysroot);
    }
    let prefix = paths::cached(&entry, |prefix| {
        ensure!(
            shell::has("micromamba"),
            "cannot get rust-src {RUST}: make `rustup component add rust-src` work, or install micromamba"
        );
        shell::announce(&format!("Fetching rust-src {RUST}"));
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"])
            .arg(prefix)
            .arg(format!("rust-src={RUST}"))
            .run()
    })?;
    Ok(prefix.join(LIBRARY))
}

/// The pinned bpf-linker.
pub fn bpf_linker() -> Result<PathBuf> {
    let prefix = paths::cached(&format!("bpf-linker-{BPF_LINKER}"), |prefix| {
        let (llvm, polly) = (format!("llvm-{LLVM}-dev"), format!("libpolly-{LLVM}-dev"));
        debian::install(&[&llvm, &polly, "libzstd-dev", "zlib1g-dev"])?;
        shell::announce(&format!("Building bpf-linker {BPF_LINKER}"));
        let path = env::var("PATH").unwrap_or_default();
        shell::cargo()
            .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
            .args(["--no-default-features", "--features", &format!("llvm-{LLVM}"), "--root"])
            .arg(prefix)
            .env("PATH", format!("/usr/lib/llvm-{LLVM}/bin:{path}"))
            .run()
    })?;
    Ok(prefix.join("bin/bpf-linker"))
}

/// An objcopy that understands BPF objects.
pub fn llvm_objcopy() -> Result<Command> {
    let versioned = format!("llvm-objcopy-{LLVM}");
    if !shell::has(&versioned) {
        debian::install(&[&format!("llvm-{LLVM}")])?;
    }
    Ok(Command::new(if shell::has(&versioned) { &versioned } else { "llvm-objcopy" }))
}
