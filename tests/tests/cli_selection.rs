//! Choosing the target by name, pidfile, unit, cgroup or list.

use std::fs;
use std::os::unix::fs::symlink;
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

/// A cgroup below the test's own, with one below it. Its processes must be dropped first.
struct Cgroup(PathBuf);

impl Cgroup {
    fn create(name: &str) -> Self {
        let myself = procfs::process::Process::myself().unwrap();
        let mount =
            myself.mountinfo().unwrap().into_iter().find(|mount| mount.fs_type == "cgroup2");
        let own = myself.cgroups().unwrap().into_iter().find(|group| group.hierarchy == 0).unwrap();
        let path =
            mount.expect("cgroup2 is mounted").mount_point.join(&own.pathname[1..]).join(name);
        fs::create_dir_all(path.join("inner")).unwrap();
        Self(path)
    }

    fn start_in(&self, folder: &str) -> Target {
        let target = Program::new("lifecycle.c").start();
        fs::write(self.0.join(folder).join("cgroup.procs"), target.pid().to_string()).unwrap();
        target
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("inner"));
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn by_cgroup_or_unit_with_all_below_it() {
    let name = unique_name();
    let unit = format!("{name}.service");
    let cgroup = Cgroup::create(&unit);
    let path = cgroup.0.to_str().unwrap();
    Memleak::run(&["--cgroup", path]).assert_refused(&unit);
    Memleak::run(&["--unit", &unique_name()]).assert_refused("unit");

    let mut targets = [cgroup.start_in("."), cgroup.start_in("inner")];
    for flags in [["--cgroup", path], ["--unit", &unit], ["--unit", &name]] {
        assert_selects(&flags, &mut targets);
    }
}
