//! The licence texts that have to accompany a binary: ours, and those of all that is linked in.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{self, Run};
use crate::toolchain::Arch;
use crate::{cross, ebpf, paths};

const OURS: [&str; 4] = ["NOTICE", "LICENSE-MIT", "LICENSE-APACHE", "LICENSE-GPL-2.0"];

pub fn text(arch: Arch) -> Result<String> {
    let mut text = String::new();
    for name in OURS {
        section(&mut text, &format!("memleak: {name}"), &read(&paths::root().join(name))?)?;
    }

    let mut linked = shell::crates_in("memleak", &cross::triple(arch))?;
    linked.extend(shell::crates_in(ebpf::PACKAGE, ebpf::TARGET)?);
    let metadata = shell::cargo().args(["metadata", "--locked", "--format-version=1"]).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut listing = String::new();
    let mut users_of_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if package["source"].is_null() || !linked.contains_key(&name) {
            continue;
        }
        writeln!(listing, "{name}: {}; {}", field("license"), field("repository"))?;
        for file in licence_files(Path::new(field("manifest_path")))? {
            users_of_text.entry(read(&file)?).or_default().push(name.clone());
        }
    }
    section(&mut text, "Crates, with their licences and sources", &listing)?;
    for (licence, users) in users_of_text {
        section(&mut text, &users.join("\n"), &licence)?;
    }
    Ok(text)
}

/// Also those of C libraries that the crate carries in a folder of their own.
fn licence_files(manifest: &Path) -> Result<Vec<PathBuf>> {
    let mut files = paths::files_under(manifest.parent().context("a manifest has a folder")?)?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        ["LICENSE", "LICENCE", "NOTICE"].iter().any(|start| name.starts_with(start))
    });
    Ok(files)
}

fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn section(text: &mut String, heading: &str, body: &str) -> std::fmt::Result {
    let rule = "=".repeat(78);
    writeln!(text, "{rule}\n{heading}\n{rule}\n\n{}\n", body.trim_end())
}
