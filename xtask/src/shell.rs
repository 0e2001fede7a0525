//! Running other programs.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// Runs a command to its end. Failure is an error that names the command.
pub trait Run {
    /// With our own standard streams.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output, without trailing white space.
    fn read(&mut self) -> Result<String>;
    /// Silently, for commands that ask a question.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run `{}`", words(self)))?;
        check(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run `{}`", words(self)))?;
        check(self, output.status)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{}` failed ({status})", words(command));
    Ok(())
}

fn words(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(paths::root());
    // `cargo run` describes xtask's package in these. Build scripts that watch one would be run
    // again whenever cargo is called by hand, and then by us.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// The crates that go into `package`, as `name vVERSION`, each with its features.
pub fn crates_in(package: &str, target: &str) -> Result<BTreeMap<String, String>> {
    let tree = cargo()
        .args(["tree", "--quiet", "--locked", "--package", package, "--target", target])
        .args(["--edges=normal", "--prefix=none", "--no-dedupe", "--format={p}|{f}"])
        .read()?;
    // A package's source follows its version in brackets, and may be a local path.
    let parse = |line: &str| {
        let (package, features) = line.rsplit_once('|')?;
        Some((package.split(" (").next()?.to_owned(), features.to_owned()))
    };
    Ok(tree.lines().filter_map(parse).collect())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `program` as root: through sudo, which drops the environment, unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.arg(program);
    command
}

/// Whether `program` is on the PATH.
pub fn has(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

/// Tells the user what comes next.
pub fn announce(step: &str) {
    eprintln!("==> {step}");
}
