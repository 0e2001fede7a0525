//! `cargo xtask test`: the unit tests and the end-to-end tests, with all that they need.

use std::path::PathBuf;
use std::process::Command;
use std::thread::JoinHandle;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::toolchain::Arch;
use crate::{cross, debian, paths};

/// Every package that builds for the host. Builds that select the same ones share their output.
pub const WORKSPACE: [&str; 4] = ["--locked", "--workspace", "--exclude", "memleak-ebpf"];

/// What the tests compile their targets with, and the real programs that they trace.
pub const PACKAGES: &[&str] = &[
    "binutils",
    "bsdutils",
    "chromium",
    "debuginfod",
    "dwz",
    "g++",
    "gcc",
    "gcc-aarch64-linux-gnu",
    "gdb",
    "git",
    "golang-go",
    "iproute2",
    "libc6-dev",
    "libc6-dev-arm64-cross",
    "libgoogle-perftools-dev",
    "libjemalloc-dev",
    "libmimalloc-dev",
    "libtbbmalloc2",
    "libtcmalloc-minimal4",
    "memcached",
    "mount",
    "musl-tools",
    "nginx",
    "nodejs",
    "perl",
    "php-cli",
    "procps",
    "prometheus",
    "python3",
    "python3-pip",
    "redis-server",
    "ruby",
    "runc",
    "systemd",
    "tmux",
    "umoci",
    "util-linux",
    "valgrind",
    "xz-utils",
];

/// Installs what the tests need and runs them, as root.
#[derive(clap::Args)]
pub struct Args {
    /// Only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    debian::install(PACKAGES)?;
    // Unlike Debian's, this build has jemalloc inlined. Only the test that needs it fails without it.
    if let Err(error) = conda("redis-8.8", "redis-server=8.8") {
        shell::announce(&format!("Cannot fetch Redis 8.8 with micromamba: {error:#}"));
    }
    if let Err(error) = install_kubernetes_schemas() {
        shell::announce(&format!("Cannot fetch kubernetes-validate with pip: {error:#}"));
    }
    shell::announce("Building memleak");
    shell::cargo().arg("build").args(WORKSPACE).arg("--all-targets").run()?;

    // Most tests only wait, and the last ones need a release build. They report any fault in it.
    let release = args.filters.is_empty().then(|| {
        std::thread::spawn(|| {
            rustix::process::nice(19)?;
            cross::release(Arch::host())
        })
    });

    shell::announce("Testing");
    let outcome = runner(&[])?.arg("--").args(args.filters).run();
    drop(release.map(JoinHandle::join));
    outcome
}

/// The command that runs the tests of `targets`, or else all, as root.
pub fn runner(targets: &[&str]) -> Result<Command> {
    let mut tests = shell::cargo();
    // nextest runs the tests of different files side by side, and ends one that hangs.
    if shell::has("cargo-nextest") {
        tests.args(["nextest", "run"]);
    } else {
        tests.arg("test").args(targets.is_empty().then_some("--all-targets"));
    }
    tests.args(WORKSPACE).args(targets).arg("--no-fail-fast");
    if !shell::is_root() {
        // Only the tests run as root, so that the build's files stay the user's. Asking for the
        // password now keeps the prompt out of their captured output.
        shell::as_root("true").run()?;
        let path = format!("PATH={}", std::env::var("PATH").unwrap_or_default());
        let runner = serde_json::json!(["sudo", "--preserve-env", "env", path]);
        tests.args(["--config", &format!("target.'cfg(unix)'.runner={runner}")]);
    }
    Ok(tests)
}

/// A prefix with one of conda-forge's packages, which is cached as `name`.
pub fn conda(name: &str, package: &str) -> Result<PathBuf> {
    paths::cached(name, |prefix| {
        shell::announce(&format!("Fetching {package}"));
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"])
            .arg(prefix)
            .arg(package)
            .run()
    })
}

fn install_kubernetes_schemas() -> Result<()> {
    paths::cached("kubernetes-validate-1.37.0", |folder| {
        shell::announce("Fetching kubernetes-validate");
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "kubernetes-validate==1.37.0", "--target"])
            .arg(folder)
            .run()
    })?;
    Ok(())
}
