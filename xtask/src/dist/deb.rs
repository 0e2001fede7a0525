//! The Debian package. It has no maintainer scripts, so installing it starts and enables nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::VERSION;
use crate::paths;
use crate::shell::Run;
use crate::toolchain::Arch;

/// Folders of the checkout, and where their files go.
const FOLDERS: [(&str, &str); 5] = [
    ("packaging/systemd", "usr/lib/systemd/system"),
    ("packaging/cron", "usr/share/doc/memleak/examples/cron"),
    ("packaging/kubernetes", "usr/share/doc/memleak/examples/kubernetes"),
    ("packaging/prometheus", "usr/share/doc/memleak/examples/prometheus"),
    ("docs", "usr/share/doc/memleak/docs"),
];

/// The files of `memleak generate completions`, and where each shell looks for its own.
const COMPLETIONS: [(&str, &str); 3] = [
    ("memleak.bash", "usr/share/bash-completion/completions/memleak"),
    ("_memleak", "usr/share/zsh/vendor-completions/_memleak"),
    ("memleak.fish", "usr/share/fish/vendor_completions.d/memleak.fish"),
];

pub struct Contents<'a> {
    pub arch: Arch,
    pub binary: &'a Path,
    /// A memleak that runs on this machine.
    pub native: &'a Path,
    pub licences: &'a str,
}

impl Contents<'_> {
    pub fn pack(&self, package: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let tree = Tree(paths::created(scratch.path().join("tree"))?);
        tree.copy(self.binary, "usr/bin/memleak")?;
        tree.copy(&paths::root().join("README.md"), "usr/share/doc/memleak/README.md")?;
        tree.write("usr/share/doc/memleak/copyright", self.licences)?;
        for (source, destination) in FOLDERS {
            tree.copy_folder(&paths::root().join(source), destination)?;
        }

        let manual = self.generate("man", scratch.path())?;
        Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(&manual).run()?;
        tree.copy_folder(&manual, "usr/share/man/man1")?;
        let completions = self.generate("completions", scratch.path())?;
        for (name, destination) in COMPLETIONS {
            tree.copy(&completions.join(name), destination)?;
        }

        let (control, checksums) = (self.control(tree.kibibytes()?)?, tree.checksums()?);
        tree.write("DEBIAN/control", &control)?;
        tree.write("DEBIAN/md5sums", &checksums)?;
        // The package must not depend on the umask of whoever built it.
        Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree.0).run()?;
        let mut build = Command::new("dpkg-deb");
        build.args(["--root-owner-group", "-Zxz", "--build"]).arg(&tree.0).arg(package);
        build.read().map(drop)
    }

    fn generate(&self, what: &str, scratch: &Path) -> Result<PathBuf> {
        let folder = paths::created(scratch.join(what))?;
        Command::new(self.native).args(["generate", what]).arg(&folder).run()?;
        Ok(folder)
    }

    fn control(&self, kibibytes: u64) -> Result<String> {
        let fixed = fs::read_to_string(paths::root().join("packaging/debian/control"))?;
        let arch = self.arch.debian_name();
        Ok(format!(
            "{fixed}Version: {VERSION}\nArchitecture: {arch}\nInstalled-Size: {kibibytes}\n"
        ))
    }
}

/// The package's files, under a folder that stands for `/`.
struct Tree(PathBuf);

impl Tree {
    fn place(&self, destination: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.join(destination);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        Ok(path)
    }

    fn write(&self, destination: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.place(destination)?, text)?)
    }

    fn copy(&self, source: &Path, destination: impl AsRef<Path>) -> Result<()> {
        let copied = fs::copy(source, self.place(destination)?);
        copied.map(drop).with_context(|| format!("cannot copy {}", source.display()))
    }

    fn copy_folder(&self, source: &Path, destination: &str) -> Result<()> {
        for file in paths::files_under(source)? {
            self.copy(&file, Path::new(destination).join(file.strip_prefix(source)?))?;
        }
        Ok(())
    }

    fn kibibytes(&self) -> Result<u64> {
        let size = |file| Ok(fs::metadata(file)?.len().div_ceil(1024));
        paths::files_under(&self.0)?.into_iter().map(size).sum()
    }

    /// For `dpkg --verify`.
    fn checksums(&self) -> Result<String> {
        let files = paths::files_under(&self.0)?;
        let relative = files.iter().filter_map(|file| file.strip_prefix(&self.0).ok());
        Ok(Command::new("md5sum").args(relative).current_dir(&self.0).read()? + "\n")
    }
}
