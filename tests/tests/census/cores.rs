//! `memleak census --core`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_tests::{Memleak, Process, Report, Target, workspace};
use tempfile::TempDir;

use crate::{SESSIONS, gateway, output, sessions};

/// A folder that anyone may read, with the program and the core of a run of it.
fn dump() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("gateway");
    fs::copy(gateway().build(), &program).unwrap();
    let mut target = Target::start(&mut Command::new(program));
    target.ask(&format!("open {SESSIONS}"));
    let mut gcore = Command::new("gcore");
    let ended = Process::spawn(
        gcore.arg("-o").arg(folder.path().join("core")).arg(target.pid().to_string()),
    )
    .wait();
    assert_eq!(ended.code, Some(0), "{ended:?}");
    let core = folder.path().join(format!("core.{}", target.pid()));
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&core, Permissions::from_mode(0o644)).unwrap();
    (folder, core)
}

fn census(core: &Path, flags: &[&str]) -> Report {
    Report::parse(&output(
        &[&["census", "--core", core.to_str().unwrap(), "--format", "json"], flags].concat(),
    ))
}

#[test]
fn a_core_gives_the_class_and_the_global_without_root() {
    let (folder, core) = dump();
    let binary = folder.path().join("memleak");
    fs::copy(workspace::binary(), &binary).unwrap();
    let mut command = Command::new(binary);
    command.args(["census", "--format", "json", "--core"]).arg(core).uid(65534).gid(65534);
    let report = Report::parse(&Process::spawn(&mut command).wait().stdout);
    assert_eq!(
        (&report["target"]["name"], &sessions(&report)["count"]),
        (&"gateway".into(), &SESSIONS.into())
    );
    assert_eq!(sessions(&report)["held_by"][0], "gateway::g_sessions");
}

#[test]
fn a_missing_executable_and_a_cut_core_give_what_can_be_had_and_say_why() {
    let (folder, core) = dump();
    let moved = folder.path().join("moved");
    fs::rename(folder.path().join("gateway"), &moved).unwrap();
    let without = census(&core, &[]);
    assert!(
        without.has_note("--exe") && without["census"]["count"].as_u64() > Some(4 * SESSIONS),
        "{without}"
    );
    assert_eq!(
        sessions(&census(&core, &["--exe", moved.to_str().unwrap()]))["held_by"][0],
        "gateway::g_sessions"
    );

    let file = fs::File::options().write(true).open(&core).unwrap();
    file.set_len(10 << 20).unwrap();
    assert!(census(&core, &[]).has_note("cut off"));
    Memleak::run(&["census", "--core", moved.to_str().unwrap()]).assert_refused("core");
}
