//! A guest's whole file system, as an initramfs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir, TempPath};

use crate::paths;
use crate::shell::Run;
use crate::toolchain::Arch;

/// What the tests and their targets load, where the architecture has it.
const LIBRARIES: &[&str] = &[
    "libc.so.6",
    "libcrypt.so.1",
    "libgcc_s.so.1",
    "libjemalloc.so.2",
    "libm.so.6",
    "libmimalloc.so.2",
    "libstdc++.so.6",
    "libtcmalloc_minimal.so.4",
];

/// A tree of links to the host's files, which are read when it is packed.
pub struct Image(TempDir);

impl Image {
    pub fn new() -> Result<Self> {
        let tree = tempfile::tempdir()?;
        fs::set_permissions(&tree, Permissions::from_mode(0o755))?;
        Ok(Self(tree))
    }

    /// Puts the host's file or directory `source` at `path`, unless something is there already.
    pub fn add(&self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        let place = self.place(path)?;
        if !place.exists() {
            symlink(source, place).with_context(|| format!("cannot add {}", source.display()))?;
        }
        Ok(())
    }

    /// Adds a script.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let place = self.place(path)?;
        fs::write(&place, text)?;
        Ok(fs::set_permissions(place, Permissions::from_mode(0o755))?)
    }

    /// Adds the dynamic loaders and [`LIBRARIES`].
    pub fn add_libraries(&self, arch: Arch) -> Result<()> {
        let loaders: &[&str] = match arch {
            Arch::X86_64 => &["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"],
            Arch::Aarch64 => &["/lib/ld-linux-aarch64.so.1"],
        };
        let folder = PathBuf::from(format!("/usr/lib/{}-linux-gnu", arch.name()));
        let libraries = LIBRARIES.iter().map(|name| folder.join(name));
        for path in loaders.iter().map(PathBuf::from).chain(libraries) {
            let name = path.file_name().unwrap_or_default().display();
            let found =
                PathBuf::from(compiler(arch).arg(format!("-print-file-name={name}")).read()?);
            // The compiler repeats a name that it cannot find.
            if found.is_absolute() {
                self.add(&path, &found)?;
            }
        }
        Ok(())
    }

    pub fn pack(self) -> Result<TempPath> {
        let archive = NamedTempFile::new()?;
        Command::new("sh")
            .args([
                "-c",
                "find -L . | cpio --create --format=newc --dereference --owner=0:0 --quiet",
            ])
            .current_dir(&self.0)
            .stdout(archive.reopen()?)
            .run()?;
        Ok(archive.into_temp_path())
    }

    /// Where to create the file that the guest will have at `path`.
    pub fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let place = self.0.path().join(path.as_ref().strip_prefix("/")?);
        paths::created(place.parent().context("the root is not a file")?.to_owned())?;
        Ok(place)
    }
}

/// The C compiler for `arch`. A native one has this name too.
pub fn compiler(arch: Arch) -> Command {
    Command::new(format!("{}-linux-gnu-gcc", arch.name()))
}
