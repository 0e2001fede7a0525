//! Debian's kernels and busybox for the guests: downloaded and unpacked, never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::paths;
use crate::shell::{self, Run};
use crate::toolchain::Arch;

/// The latest cloud kernel of a series such as `6.1`.
pub fn kernel(arch: Arch, series: &str) -> Result<PathBuf> {
    let entry = paths::cached(&format!("linux-{series}-{}", arch.name()), |entry| {
        let apt = Apt::new(arch, (series == "5.10").then_some("bullseye"))?;
        let (series, flavour) = (series.replace('.', r"\."), arch.debian_name());
        let pattern = format!(r"^linux-image-{series}\..*-cloud-{flavour}$");
        let found = apt.command("apt-cache").args(["search", "--names-only", &pattern]).read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let latest = names.max_by_key(|name| numbers_in(name));
        let package = latest.with_context(|| {
            format!("apt offers no package like {pattern}: add Debian 12 to its sources")
        })?;
        apt.extract(package, "./boot/vmlinuz-*", entry)
    })?;
    only_file(&entry)
}

pub fn busybox(arch: Arch) -> Result<PathBuf> {
    only_file(&paths::cached(&format!("busybox-{}", arch.name()), |entry| {
        Apt::new(arch, None)?.extract("busybox-static", "*/bin/busybox", entry)
    })?)
}

fn only_file(entry: &Path) -> Result<PathBuf> {
    paths::files_under(entry)?.pop().with_context(|| format!("{} is empty", entry.display()))
}

fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The machine's apt sources with a state of our own, which needs neither root nor multiarch.
struct Apt {
    arch: Arch,
    state: PathBuf,
    /// In place of the machine's.
    sources: Option<PathBuf>,
}

impl Apt {
    /// Another `suite` than the machine's is taken from the machine's Debian mirror.
    fn new(arch: Arch, suite: Option<&str>) -> Result<Self> {
        let name = ["apt", arch.name()].into_iter().chain(suite).collect::<Vec<_>>().join("-");
        let state = paths::cache()?.join(name);
        paths::created(state.join("lists/partial"))?;
        fs::write(state.join("status"), "")?;
        let mut sources = None;
        if let Some(suite) = suite {
            let mut targets = Command::new("apt-get");
            let mirrors =
                targets.args(["indextargets", "--format=$(REPO_URI)", "Label: Debian"]).read()?;
            let mirror =
                mirrors.lines().next().context("apt has no Debian mirror; run apt-get update")?;
            let keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
            let list = sources.insert(state.join("sources.list"));
            fs::write(list, format!("deb [{keys} check-valid-until=no] {mirror} {suite} main\n"))?;
        }
        let apt = Self { arch, state, sources };
        apt.command("apt-get").args(["-qq", "update"]).run()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let (arch, state) = (self.arch.debian_name(), self.state.display());
        let mut command = Command::new(program);
        for option in [
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
        ] {
            command.args(["-o", &option]);
        }
        if let Some(list) = &self.sources {
            let list = format!("Dir::Etc::SourceList={}", list.display());
            command.args(["-o", &list, "-o", "Dir::Etc::SourceParts=/dev/null"]);
        }
        command
    }

    /// Unpacks the files of `package` that match `pattern` under `destination`.
    fn extract(&self, package: &str, pattern: &str, destination: &Path) -> Result<()> {
        shell::announce(&format!("Downloading {package}"));
        let scratch = tempfile::tempdir()?;
        self.command("apt-get").args(["-qq", "download", package]).current_dir(&scratch).run()?;
        let script =
            r#"mkdir "$2" && dpkg-deb --fsys-tarfile *.deb | tar -xC "$2" --wildcards "$1""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "sh", pattern]).arg(destination).current_dir(&scratch).run()
    }
}
