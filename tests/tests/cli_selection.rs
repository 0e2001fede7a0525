//! Choosing the target by name, pidfile, unit, cgroup or list.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use memleak_tests::{Memleak, Program, Target};

/// A name that no other process on the machine has, and that fits the kernel's 15 bytes.
fn unique_name() -> String {
    format!("ml{:012x}", fastrand::u64(..1 << 48))
}

fn start_as(name: &str) -> Target {
    let folder = tempfile::tempdir().unwrap();
    symlink(Program::new("lifecycle.c").build(), folder.path().join(name)).unwrap();
    Target::start(&mut Command::new(folder.path().join(name)))
}

/// Checks that `flags` trace these processes, and no other.
#[track_caller]
fn assert_selects(flags: &[&str], targets: &mut [Target]) {
    let mut memleak = Memleak::trace(&[flags, &["--exact"]].concat());
    let mut pids = Vec::new();
    for target in targets {
        target.ask("leak 1 100");
        pids.push(target.pid());
    }
    pids.sort_unstable();
    let report = memleak.finish();
    assert_eq!(report.running(), pids, "{flags:?}");
    assert_eq!(report.heap().through("leak").only().totals().1, pids.len() as u64);
}

#[test]
fn by_list() {
    let mut targets = [(); 2].map(|()| Program::new("lifecycle.c").start());
    let [first, second] = [0, 1].map(|index| targets[index].pid());
    for list in [format!("{first} {second}"), format!("{first},{second},{first}")] {
        assert_selects(&["-p", &list], &mut targets);
    }
}

#[test]
fn a_list_is_traced_until_its_last_process_ends() {
    let [mut first, mut second] = [(); 2].map(|()| Program::new("lifecycle.c").start());
    let mut memleak =
        Memleak::trace(&["-p", &format!("{},{}", first.pid(), second.pid()), "--exact"]);
    first.finish();
    memleak.report_until("the first exit", |report| report.running() == [second.pid()]);
    second.ask("leak 10 100");
    second.finish();
    assert_eq!(memleak.last_report().heap().totals(), (1000, 10));
}

#[test]
fn by_name() {
    let name = unique_name();
    assert_selects(&["--name", &name], &mut [start_as(&name)]);
}

#[test]
fn by_a_name_longer_than_the_kernel_keeps() {
    let stem = unique_name();
    let _other = start_as(&format!("{stem}-backend"));
    let name = format!("{stem}-frontend");
    assert_selects(&["--name", &name], &mut [start_as(&name)]);
}

#[test]
fn an_ambiguous_or_unmatched_name_lists_the_candidates() {
    let name = unique_name();
    let targets = [start_as(&name), start_as(&name)];
    let ambiguous = Memleak::run(&["--name", &name]);
    for target in &targets {
        ambiguous.assert_refused(&target.pid().to_string());
    }
    Memleak::run(&["--name", &name[..12]]).assert_refused(&name);
}

#[test]
fn by_pidfile() {
    let target = Program::new("lifecycle.c").start();
    let folder = tempfile::tempdir().unwrap();
    let pidfile = folder.path().join("service.pid");
    let flags = ["--pidfile", pidfile.to_str().unwrap()];

    Memleak::run(&flags).assert_refused("service.pid");
    for content in ["", "not a number\n", "4194305\n"] {
        fs::write(&pidfile, content).unwrap();
        Memleak::run(&flags).assert_refused("service.pid");
    }
    fs::write(&pidfile, format!("{}\n", target.pid())).unwrap();
    assert_selects(&flags, &mut [target]);
}

#[test]
fn a_users_pidfile_may_name_only_that_users_process() {
    const USER: u32 = 54_321;
    let folder = tempfile::tempdir().unwrap();
    let pidfile = folder.path().join("service.pid");
    let trace = |target: &Target| {
        fs::write(&pidfile, target.pid().to_string()).unwrap();
        chown(&pidfile, Some(USER), None).unwrap();
        Memleak::run(&["--pidfile", pidfile.to_str().unwrap(), "--exact", "0.1", "1"])
    };
    let start_with = |ids: &str| {
        let mut command = Command::new("setpriv");
        command.arg(format!("--{ids}={USER}"));
        Target::start(command.args(["sh", "-pc", "echo ready; read line"]))
    };
    trace(&Program::new("leak.c").start()).assert_refused("belongs to user 54321");
    // As a set-user-ID program that the user has started.
    trace(&start_with("ruid")).assert_refused("belongs to user 54321");
    let own = trace(&start_with("reuid"));
    assert_eq!(own.code, Some(0), "{own:?}");
}

/// A slice at the top of the hierarchy, where systemd's are. Its processes must be dropped first.
struct Slice(PathBuf);

impl Slice {
    fn create() -> Self {
        let mounts = procfs::process::Process::myself().unwrap().mountinfo().unwrap();
        let mount = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2");
        Self(mount.expect("cgroup2 is mounted").mount_point.join(unique_name() + ".slice"))
    }

    fn start_in(&self, cgroup: &str) -> Target {
        let target = Program::new("lifecycle.c").start();
        fs::create_dir_all(self.0.join(cgroup)).unwrap();
        fs::write(self.0.join(cgroup).join("cgroup.procs"), target.pid().to_string()).unwrap();
        target
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let mut remove = Command::new("find");
        let _ = remove.arg(&self.0).args(["-depth", "-type", "d", "-delete"]).status();
    }
}

#[test]
fn by_cgroup_or_unit_with_all_below_it() {
    let name = unique_name();
    let unit = format!("{name}.service");
    let slice = Slice::create();
    let path = slice.0.join(&unit);
    fs::create_dir_all(&path).unwrap();
    let path = path.to_str().unwrap();
    Memleak::run(&["--cgroup", path]).assert_refused(&unit);
    Memleak::run(&["--unit", &unique_name()]).assert_refused("unit");

    let mut targets = [slice.start_in(&unit), slice.start_in(&format!("{unit}/inner"))];
    for flags in [["--cgroup", path], ["--unit", &unit], ["--unit", &name]] {
        assert_selects(&flags, &mut targets);
    }
}

#[test]
fn a_unit_is_the_systems_alone() {
    let (slice, unit) = (Slice::create(), unique_name() + ".service");
    let _namesakes = ["user@1000.service/app.slice", "pod.scope/system.slice", "lxc/system.slice"]
        .map(|manager| slice.start_in(&format!("{manager}/{unit}")));
    let mut system = [slice.start_in(&format!("inner.slice/{unit}"))];
    assert_selects(&["--unit", &unit], &mut system);
    drop(system);
    Memleak::run(&["--unit", &unit]).assert_refused("--cgroup picks a user's");
}
