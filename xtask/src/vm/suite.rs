//! Puts the end-to-end tests into a guest, with the programs that they would build.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use memleak_tests::workspace::{
    self, BINARY_VARIABLE, BUILT, CACHE_VARIABLE, GUEST_VARIABLE, PREBUILD_VARIABLE,
};
use serde_json::Value;

use super::guest::Guest;
use super::image::Image;
use crate::shell::{self, Run};
use crate::toolchain::Arch;
use crate::{cross, test};

/// Tests in a module of this name stay out of the guests: they need more than busybox, or they are
/// slow and prove nothing about the kernel.
const HOST_ONLY: &str = "host::";

/// Adds the tests in `files`, and returns the script that runs
/// them. Everything keeps its path, since the tests have those compiled in.
pub fn install(image: &Image, guest: Guest, files: &[&str], filters: &[String]) -> Result<String> {
    let mut selection = vec!["--skip", HOST_ONLY];
    // The other guests have only the host's Perl.
    if guest != Guest::Arm64 {
        selection.extend(["--skip", "python::"]);
    }
    selection.extend(filters.iter().map(String::as_str));

    let native = build(shell::cargo().arg("test").args(test::WORKSPACE), files)?;
    let mut programs = Vec::new();
    for tests in &native {
        programs.extend(prebuild(tests, guest.arch(), &selection)?);
    }
    ensure!(
        !programs.is_empty(),
        "no test of the guest {guest} matches: try --all, or another --guest"
    );
    for path in programs.iter().chain([&workspace::sources()]) {
        image.add(path, path)?;
    }

    let executables = match guest.arch() {
        arch if arch == Arch::host() => native,
        arch => build(cross::cargo(arch, "test")?.arg("--package=memleak-tests"), files)?,
    };
    let mut script = format!(
        "export {BINARY_VARIABLE}=/bin/memleak {GUEST_VARIABLE}=1 {CACHE_VARIABLE}={}\n",
        quoted(&workspace::program_cache().to_string_lossy())
    );
    let selection = selection.into_iter().map(quoted).collect::<Vec<_>>().join(" ");
    for (file, executable) in files.iter().zip(executables) {
        image.add(format!("/tests/{file}"), &executable)?;
        writeln!(script, "echo '{file}:'; /tests/{file} {selection} || failed=1")?;
    }
    Ok(script + "exit ${failed:-0}\n")
}

/// Has `cargo_test` build `files`, and returns their executables in the same order.
fn build(cargo_test: &mut Command, files: &[&str]) -> Result<Vec<PathBuf>> {
    cargo_test.args(["--quiet", "--no-run", "--message-format=json-render-diagnostics"]);
    let output = cargo_test.args(files.iter().map(|file| format!("--test={file}"))).read()?;
    let messages: Vec<Value> =
        output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let executable = |file: &&str| {
        let mut artifacts = messages.iter().filter(|message| message["target"]["name"] == *file);
        let path = artifacts.find_map(|artifact| artifact["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo did not build the tests {file}"))
    };
    files.iter().map(executable).collect()
}

/// Runs the tests up to their first process, and returns the folders of the programs they built.
fn prebuild(tests: &Path, arch: Arch, selection: &[&str]) -> Result<Vec<PathBuf>> {
    let mut command = Command::new(tests);
    command.args(selection).arg("--nocapture").env(PREBUILD_VARIABLE, arch.name());
    // Every test is cut short, so the exit status means nothing.
    let output = command.stderr(Stdio::inherit()).output()?;
    let output = String::from_utf8_lossy(&output.stdout);
    Ok(output.lines().filter_map(|line| Some(line.split_once(BUILT)?.1.into())).collect())
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
