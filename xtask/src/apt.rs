//! Debian's packages of any suite or architecture: downloaded and unpacked, never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::paths;
use crate::shell::{self, Run};
use crate::toolchain::Arch;

/// The machine's apt sources with a state of our own, which needs neither root nor multiarch.
pub struct Apt {
    arch: Arch,
    state: PathBuf,
    /// In place of the machine's.
    sources: Option<PathBuf>,
}

impl Apt {
    /// Another `suite` than the machine's is taken from the machine's Debian mirror.
    pub fn new(arch: Arch, suite: Option<&str>) -> Result<Self> {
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

    pub fn command(&self, program: &str) -> Command {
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

    /// Unpacks the files of `packages` that match `pattern` under `destination`.
    pub fn extract(&self, packages: &[&str], pattern: &str, destination: &Path) -> Result<()> {
        shell::announce(&format!("Downloading {}", packages.join(" ")));
        let scratch = tempfile::tempdir()?;
        let mut download = self.command("apt-get");
        download.args(["-qq", "download"]).args(packages).current_dir(&scratch).run()?;
        let script = r#"mkdir "$2"
            for it in *.deb; do dpkg-deb --fsys-tarfile "$it" | tar -xC "$2" --wildcards "$1"; done"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, "sh", pattern]).arg(destination).current_dir(&scratch).run()
    }
}
