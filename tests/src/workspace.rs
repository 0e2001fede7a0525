//! Where things are, and the variables by which `cargo xtask vm` moves the tests into a guest.

use std::env;
use std::path::{Path, PathBuf};

/// Names the binary under test.
pub const BINARY_VARIABLE: &str = "MEMLEAK";
/// Names the folder of built target programs.
pub const CACHE_VARIABLE: &str = "MEMLEAK_TEST_PROGRAMS";
/// Names an architecture. Each test then builds its programs for it, and stops where it would
/// start its first process. That is how a guest, which has no compiler, gets them.
pub const PREBUILD_VARIABLE: &str = "MEMLEAK_TEST_PREBUILD";
/// Comes before the folder of each prebuilt program, on stdout.
pub const BUILT: &str = "program built in ";
/// Is set inside a guest.
pub const GUEST_VARIABLE: &str = "MEMLEAK_TEST_GUEST";

/// The memleak binary: `$MEMLEAK`, or else the workspace's debug build.
pub fn binary() -> PathBuf {
    let path = env::var_os(BINARY_VARIABLE)
        .map_or_else(|| target_dir().join("debug/memleak"), PathBuf::from);
    assert!(path.exists(), "{} is missing: run `cargo build -p memleak`", path.display());
    path
}

/// The sources of the target programs.
pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs")
}

/// Whether this is one of the emulated guests, where everything is many times slower.
pub fn in_guest() -> bool {
    env::var_os(GUEST_VARIABLE).is_some()
}

/// The folder of built target programs.
pub fn program_cache() -> PathBuf {
    env::var_os(CACHE_VARIABLE).map_or_else(|| target_dir().join("test-programs"), PathBuf::from)
}

/// The architecture that target programs are built for.
pub(crate) fn architecture() -> String {
    env::var(PREBUILD_VARIABLE).unwrap_or_else(|_| env::consts::ARCH.to_owned())
}

pub(crate) fn prebuilding() -> bool {
    env::var_os(PREBUILD_VARIABLE).is_some()
}

pub(crate) fn stop_if_prebuilding() {
    if prebuilding() {
        std::panic::resume_unwind(Box::new("the programs are built"));
    }
}

/// A tool that `cargo xtask test` fetches into its cache.
#[track_caller]
pub fn fetched(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().expect("a home").join(".cache"));
    let path = cache.join("memleak").join(name);
    assert!(path.exists(), "{} is missing; `cargo xtask test` fetches it", path.display());
    path
}

/// Cargo's output directory.
pub fn target_dir() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the workspace's root");
    root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
