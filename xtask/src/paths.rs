//! Where things are: the checkout, its build output, and the cache of fetched tools.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo's output directory.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// `~/.cache/memleak`, which outlives the checkout and is safe to delete.
pub fn cache() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME") {
        Some(base) if !base.is_empty() => PathBuf::from(base),
        _ => env::home_dir().context("no home directory: set XDG_CACHE_HOME")?.join(".cache"),
    };
    created(base.join("memleak"))
}

/// The cache's directory `name`, which `fill` makes on first use at the path that it is given.
/// An interrupted `fill` leaves no entry.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let entry = cache.join(name);
    if !entry.exists() {
        let scratch = tempfile::tempdir_in(&cache)?;
        let draft = scratch.path().join(name);
        fill(&draft)?;
        // Another run may have finished first; its entry is as good.
        if let Err(error) = fs::rename(&draft, &entry)
            && !entry.exists()
        {
            return Err(error).with_context(|| format!("cannot make {}", entry.display()));
        }
    }
    Ok(entry)
}

/// `directory`, made if it is missing.
pub fn created(directory: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    Ok(directory)
}

/// Every file under `directory`, in a fixed order.
pub fn files_under(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
