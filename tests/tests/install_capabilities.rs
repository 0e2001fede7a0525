//! memleak without root: the capabilities that `docs/install.md` lists are enough, and needed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Target, workspace};
use tempfile::TempDir;

const SERVICE: u32 = 65534;
const OPERATOR: u32 = 65533;

const LEAST: [&str; 3] = ["bpf", "perfmon", "sys_ptrace"];

/// Copies of memleak and of a target, where any user can run them.
struct Host(TempDir);

impl Host {
    fn with(program: &Program) -> Self {
        let host = Self(tempfile::tempdir().expect("a temporary folder"));
        host.add(&workspace::binary(), "memleak");
        let built = program.build();
        for file in fs::read_dir(built.parent().expect("a folder")).expect("a program's files") {
            let file = file.expect("a program's file");
            host.add(&file.path(), file.file_name());
        }
        fs::set_permissions(&host.0, Permissions::from_mode(0o755)).expect("opening the folder");
        host
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn add(&self, source: &Path, name: impl AsRef<Path>) {
        let copy = self.path(name);
        // A file that we wrote could still be open in another test's child, and so refuse to run.
        let copied = Command::new("install").arg(source).arg(copy).status();
        assert!(copied.expect("running install").success());
    }

    fn run_as(&self, user: u32, capabilities: &[&str], program: &str) -> Command {
        let set: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={user}"), format!("--regid={user}")]).arg("--clear-groups");
        command.args([format!("--inh-caps=-all{set}"), format!("--ambient-caps=-all{set}")]);
        command.arg(self.path(program)).current_dir(&self.0);
        command
    }

    fn start_service(&self) -> Target {
        Target::start(&mut self.run_as(SERVICE, &[], "leak"))
    }

    fn memleak(&self, user: u32, capabilities: &[&str], target: &Target) -> Command {
        let mut command = self.run_as(user, capabilities, "memleak");
        command.args(["--exact", "--format", "json", "-p", &target.pid().to_string(), "3600"]);
        command
    }
}

#[track_caller]
fn assert_names_a_leak(mut memleak: Command, target: &mut Target) {
    let mut memleak = Memleak::start(&mut memleak);
    target.ask("leak 10 100");
    let report = memleak.finish();
    assert_eq!(report.heap().through("leak").through("main").totals(), (1000, 10), "{report}");
}

#[test]
fn two_trace_ones_own_process() {
    let host = Host::with(&Program::new("leak.c"));
    let mut target = host.start_service();
    assert_names_a_leak(host.memleak(SERVICE, &LEAST[..2], &target), &mut target);
}

#[test]
fn three_trace_another_users_process() {
    let host = Host::with(&Program::new("leak.c"));
    let mut target = host.start_service();
    assert_names_a_leak(host.memleak(OPERATOR, &LEAST, &target), &mut target);
}

#[test]
fn the_lack_of_any_of_the_three_is_named() {
    let host = Host::with(&Program::new("leak.c"));
    let target = host.start_service();
    for missing in LEAST {
        let held: Vec<_> = LEAST.into_iter().filter(|&name| name != missing).collect();
        let ended = Process::spawn(&mut host.memleak(OPERATOR, &held, &target)).wait();
        ended.assert_refused(&format!("CAP_{}", missing.to_uppercase()));
    }
}

#[test]
fn two_more_open_a_program_that_was_deleted() {
    let host = Host::with(&Program::new("leak.c"));
    let mut target = host.start_service();
    fs::remove_file(host.path("leak")).expect("deleting the program");
    let held = [&LEAST[..], &["checkpoint_restore", "dac_read_search"]].concat();
    assert_names_a_leak(host.memleak(OPERATOR, &held, &target), &mut target);
}

#[test]
fn two_more_read_the_targets_debug_file() {
    let split = "objcopy --only-keep-debug $1 $1.debug; objcopy -S --add-gnu-debuglink=$1.debug $1";
    let host = Host::with(&Program::new("leak.c").then(split));
    let mut target = host.start_service();
    let held = [&LEAST[..], &["setuid", "setgid"]].concat();
    assert_names_a_leak(host.memleak(OPERATOR, &held, &target), &mut target);
}

#[test]
fn perf_event_probes_work_with_sys_admin() {
    let host = Host::with(&Program::new("leak.c"));
    let mut target = host.start_service();
    let mut memleak = host.memleak(OPERATOR, &[&LEAST[..], &["sys_admin"]].concat(), &target);
    memleak.args(["--link", "perf"]);
    assert_names_a_leak(memleak, &mut target);
}

#[test]
fn a_launched_command_gets_none_of_them() {
    let host = Host::with(&Program::new("leak.c"));
    let mut memleak = host.run_as(OPERATOR, &LEAST, "memleak");
    let ended = Process::spawn(memleak.args(["-c", "grep ^Cap /proc/self/status"])).wait();
    for set in ["Inh", "Prm", "Eff", "Amb"] {
        assert!(ended.stdout.contains(&format!("Cap{set}:\t0000000000000000")), "{ended:?}");
    }
}

#[test]
fn names_that_a_failed_fork_cost_are_in_the_next_report() {
    let host = Host::with(&Program::new("leak.c"));
    let mut target = host.start_service();
    let mut memleak = Memleak::start(&mut host.memleak(OPERATOR, &LEAST, &target));
    let pid = memleak.pid();
    let limit_processes = |limit: &str| {
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={pid}"), format!("--nproc={limit}:")]);
        assert!(prlimit.uid(OPERATOR).gid(OPERATOR).status().unwrap().success());
    };
    target.ask("leak 10 100");
    limit_processes("0");
    let starved = memleak.report();
    assert!(starved.has_note("cannot start a process"), "{starved}");
    limit_processes("1000");
    let report = memleak.report();
    let site = report.heap().through("leak").only();
    assert!(site.frames()[0]["line"].is_u64() && !report.has_note("Frames in"), "{report}");
}

#[test]
fn bursts_without_real_time_priority_have_a_note() {
    let host = Host::with(&Program::new("service.c").flags(&["-static"]));
    for (more, refused) in [(&[][..], true), (&["sys_nice"], false)] {
        let mut target = Target::start(&mut host.run_as(SERVICE, &[], "service"));
        target.ask("serve 1 100000 0");
        let setpriv = host.run_as(OPERATOR, &[&LEAST[..], more].concat(), "memleak");
        let mut command = Command::new("prlimit");
        command.args(["--rtprio=0", "setpriv"]).args(setpriv.get_args());
        command.args(["--format", "json", "-p", &target.pid().to_string(), "3600"]);
        let report = Memleak::start(&mut command)
            .report_until("bursts", |report| report.heap()["method"] == "bursts");
        assert_eq!(report.has_note("real-time priority"), refused, "{report}");
    }
}
