//! `cargo xtask ebpf`: builds the kernel side into the objects that the `memleak` package embeds.
//!
//! Two machines need not produce the same bytes, so each object has a stamp beside it: a hash of
//! everything that went in, and one of what came out. Checking a stamp needs no linker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::paths;
use crate::shell::{self, Run};
use crate::toolchain::{self, Arch, Toolchain};

pub const PACKAGE: &str = "memleak-ebpf";
pub const TARGET: &str = "bpfel-unknown-none";
const PROFILE: &str = "ebpf";

/// Rebuilds the committed eBPF objects that are stale.
#[derive(clap::Args)]
pub struct Args {
    /// Build nothing; fail if an object is stale
    #[arg(long, group = "action")]
    check: bool,
    /// Build nothing; lint the kernel side, with warnings denied
    #[arg(long, group = "action")]
    clippy: bool,
    /// Rebuild even what is up to date
    #[arg(long, group = "action")]
    force: bool,
    /// Only for this architecture
    #[arg(long)]
    arch: Option<Arch>,
}

pub fn run(args: Args) -> Result<()> {
    for arch in args.arch.map_or(Arch::ALL.to_vec(), |arch| vec![arch]) {
        let name = format!("memleak/ebpf/{}.o", arch.name());
        let object = paths::root().join(&name);
        let inputs = inputs_hash(arch)?;
        if args.clippy {
            let mut clippy = cargo(&Toolchain::fetch()?, "clippy", arch)?;
            clippy.args(["--", "-D", "warnings"]).run()?;
        } else if !args.force && is_fresh(&object, inputs) {
            eprintln!("{name} is up to date");
        } else {
            ensure!(!args.check, "{name} is stale: run `cargo xtask ebpf` and commit the result");
            shell::announce(&format!("Building {name}"));
            let bytes = build(arch)?;
            paths::created(paths::root().join("memleak/ebpf"))?;
            fs::write(&object, &bytes)?;
            fs::write(object.with_extension("stamp"), stamp(inputs, &bytes))?;
        }
    }
    Ok(())
}

fn build(arch: Arch) -> Result<Vec<u8>> {
    cargo(&Toolchain::fetch()?, "build", arch)?
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", toolchain::bpf_linker()?)
        .run()?;
    let built = target_dir(arch).join(TARGET).join(PROFILE).join(PACKAGE);
    // The linker makes BTF from DWARF, which is then nine tenths of the file and of no use.
    let stripped = built.with_extension("o");
    toolchain::llvm_objcopy()?.arg("--strip-debug").args([&built, &stripped]).run()?;
    Ok(fs::read(stripped)?)
}

/// One for each architecture, because a change of flags rebuilds `core`.
fn target_dir(arch: Arch) -> PathBuf {
    paths::target().join(format!("bpf-{}", arch.name()))
}

fn cargo(toolchain: &Toolchain, subcommand: &str, arch: Arch) -> Result<Command> {
    let mut flags = flags(arch);
    flags.extend(remappings(toolchain, arch)?);
    let mut command = toolchain.cargo();
    command
        .args([subcommand, "--locked", "--package", PACKAGE, "--profile", PROFILE])
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir(arch))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

fn flags(arch: Arch) -> Vec<String> {
    vec![
        format!("--cfg=bpf_target_arch=\"{}\"", arch.name()),
        "--check-cfg=cfg(bpf_target_arch, values(any()))".into(),
        "-Clink-arg=--btf".into(),
        // Version 3 has 32-bit jumps and atomics that return the old value.
        "-Ctarget-cpu=v3".into(),
    ]
}

/// Flags that keep this machine's paths out of the line information. The last match wins.
fn remappings(toolchain: &Toolchain, arch: Arch) -> Result<Vec<String>> {
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")))
        .context("no home directory: set CARGO_HOME")?;
    let mut prefixes = vec![(paths::root().to_owned(), "memleak")];
    for registry in fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten() {
        prefixes.push((registry?.path(), "crates"));
    }
    prefixes.extend([(toolchain.library.clone(), "library"), (target_dir(arch), "target")]);
    let flag = |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(prefixes.into_iter().map(flag).collect())
}

fn is_fresh(object: &Path, inputs: u128) -> bool {
    match (fs::read(object), fs::read_to_string(object.with_extension("stamp"))) {
        (Ok(bytes), Ok(stored)) => stored == stamp(inputs, &bytes),
        _ => false,
    }
}

fn stamp(inputs: u128, object: &[u8]) -> String {
    format!("inputs {inputs:032x}\nobject {:032x}\n", xxh3_128(object))
}

/// A hash of all that decides the object: tools, flags, profile, dependencies and sources.
fn inputs_hash(arch: Arch) -> Result<u128> {
    let mut hash = Xxh3::new();
    let mut add = |part: &[u8]| {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    };
    let manifest = fs::read_to_string(paths::root().join("Cargo.toml"))?;
    let settings = [toolchain::RUST, toolchain::BPF_LINKER, toolchain::LLVM]
        .into_iter()
        .chain(table(&manifest, &format!("profile.{PROFILE}")))
        .map(str::to_owned);
    let crates = shell::crates_in(PACKAGE, TARGET)?.into_iter();
    let crates = crates.map(|(name, features)| format!("{name} {features}"));
    for setting in settings.chain(flags(arch)).chain(crates) {
        add(setting.as_bytes());
    }
    for package in [PACKAGE, "memleak-common"] {
        let sources = paths::files_under(&paths::root().join(package).join("src"))?;
        for source in sources.iter().filter(|path| path.extension() == Some("rs".as_ref())) {
            add(source.strip_prefix(paths::root())?.as_os_str().as_encoded_bytes());
            add(&fs::read(source)?);
        }
    }
    Ok(hash.digest128())
}

/// The settings in a manifest's table.
fn table<'a>(manifest: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let header = format!("[{name}]");
    let rest = manifest.lines().skip_while(move |line| *line != header).skip(1);
    rest.take_while(|line| !line.starts_with('['))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_stale_once_it_or_its_inputs_change() {
        let directory = tempfile::tempdir().unwrap();
        let object = directory.path().join("x86_64.o");
        fs::write(&object, b"built").unwrap();
        assert!(!is_fresh(&object, 1), "it has no stamp");
        fs::write(object.with_extension("stamp"), stamp(1, b"built")).unwrap();
        assert!(is_fresh(&object, 1));
        assert!(!is_fresh(&object, 2));
        fs::write(&object, b"patched").unwrap();
        assert!(!is_fresh(&object, 1));
    }

    #[test]
    fn a_table_ends_at_the_next() {
        let manifest = "[a]\nx = 1\n\n[b]\n# why\ny = 2\n\n[c]\nz = 3\n";
        assert_eq!(table(manifest, "b").collect::<Vec<_>>(), ["y = 2"]);
    }
}
