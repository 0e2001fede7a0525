//! A real container, run by runc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Program, Target, eventually};

/// An OCI bundle. Dropping it removes the container that was run from it.
pub struct Bundle {
    pub id: String,
    pub config: Value,
    folder: TempDir,
}

impl Bundle {
    /// `unpack` makes the bundle at the path that it is given.
    pub fn new(unpack: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join("bundle");
        unpack(&path);
        let config = fs::read(path.join("config.json")).expect("the bundle's configuration");
        let mut config: Value = serde_json::from_slice(&config).expect("JSON");
        let id = format!("memleak-test-{:08x}", fastrand::u32(..));
        config["process"]["terminal"] = false.into();
        config["process"]["rlimits"] = json!([]);
        Self { id, config, folder }
    }

    /// Nothing but `program`, linked statically, as `/service`.
    pub fn of(program: Program, arguments: &[&str]) -> Self {
        let program = program.flags(&["-static"]).build();
        let mut bundle = Self::new(|path| {
            fs::create_dir_all(path.join("rootfs")).expect("creating the bundle");
            // Not by this process: a file that it had open for writing during a fork is busy.
            succeed(Command::new("cp").arg(program).arg(path.join("rootfs/service")));
            succeed(Command::new("runc").arg("spec").current_dir(path));
        });
        bundle.config["process"]["args"] = [&["/service"], arguments].concat().into();
        bundle
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("bundle")
    }

    /// It runs the container in the foreground, and passes signals on.
    pub fn command(&self) -> Command {
        let mut config = self.config.clone();
        // A relative path keeps the container under the test's own limits.
        config["linux"]["cgroupsPath"] = self.id.as_str().into();
        fs::write(self.path().join("config.json"), config.to_string()).expect("writing");
        let mut runc = Command::new("runc");
        runc.args(["run", "--no-new-keyring", "--pid-file=pid", &self.id]).current_dir(self.path());
        runc
    }

    #[track_caller]
    pub fn start(&self) -> Target {
        Target::start(&mut self.command())
    }

    /// That of its first process, as the host sees it.
    pub fn pid(&self) -> u32 {
        eventually("runc's pidfile", || {
            fs::read_to_string(self.path().join("pid")).ok()?.parse().ok()
        })
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let _ = Command::new("runc").args(["delete", "--force", &self.id]).output();
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let ended = Process::spawn(command).wait();
    assert_eq!(ended.code, Some(0), "{command:?}: {ended:?}");
}
