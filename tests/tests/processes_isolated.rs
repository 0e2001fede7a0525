//! Targets whose files or PIDs are not the ones that memleak sees.

use std::fs;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Report, Signal, Target, children, eventually};
use rustix::process::{Pid, kill_process};

/// A program with copies of the C library and its loader beside it.
fn self_contained() -> Program {
    Program::new("leak.c").named("service").flags(&["-Wl,-rpath,$ORIGIN"]).then(
        "cp $(gcc -print-file-name=libc.so.6) .; cp $(gcc -print-file-name=ld-linux-x86-64.so.2) .",
    )
}

fn only_child(pid: u32) -> u32 {
    eventually("a child", || children(pid).pop())
}

#[track_caller]
fn assert_leak_is_named(report: &Report) {
    assert_eq!(report.heap().totals(), (1000, 10), "{report}");
    let site = report.heap().sites().live().only();
    assert_eq!(site.names()[..2], ["leak", "main"]);
    assert!(site.names().ends_with(&["_start"]) && !site.truncated(), "{site}");
    assert!(site.frames()[0]["line"].is_u64(), "{}", *site.frames()[0]);
}

#[test]
fn a_container_with_its_own_libc() {
    let files = self_contained().build().with_file_name("");
    let root = tempfile::tempdir().unwrap();
    // The files exist in the container's mount namespace alone.
    let script = r#"mount -n -t tmpfs none "$2"; cd "$2"; mkdir lib lib64
        cp "$1"/service .; cp "$1"/libc.so.6 lib; cp "$1"/ld-* lib64
        mount -n --move . /; exec chroot . /service"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "sh", "-ec", script, "sh"]);
    let mut target = Target::start(command.arg(files).arg(root.path()));
    let mut memleak = Memleak::attach(only_child(target.pid()), &["--exact"]);
    target.ask("leak 10 100");
    let report = memleak.report();
    assert_leak_is_named(&report);
    assert_eq!(report.heap().through("leak").only().frames()[0].module(), Some("/service"));
}

#[test]
fn memleak_inside_a_pid_namespace() {
    let program = Program::new("leak.c").build();
    let mut command = Command::new("unshare");
    let mut target = Target::start(command.args(["--pid", "--fork", "--mount-proc"]).arg(program));
    let mut command = Command::new("nsenter");
    command.args(["-t", &only_child(target.pid()).to_string(), "-p", "-m"]);
    command.arg(Memleak::command().get_program());
    let mut nsenter =
        Process::spawn(command.args(["-p", "1", "--exact", "--format", "json", "1h"]));
    nsenter.wait_for_stderr("Attached to");
    target.ask("leak 10 100");

    let memleak = Pid::from_raw(only_child(nsenter.pid()) as i32).unwrap();
    kill_process(memleak, Signal::INT).unwrap();
    let report = Report::parse(&nsenter.line());
    assert_leak_is_named(&report);
    assert_eq!(report.running(), [1]);
}

#[test]
fn a_binary_and_a_libc_that_were_replaced_on_disk() {
    let original = self_contained().build();
    let other = Program::new("accounting.c").flags(&["-fno-builtin"]).build();
    let folder = tempfile::tempdir().unwrap();
    // Not by this process: a file that it had open for writing during another test's fork is busy.
    let mut copy = Command::new("cp");
    copy.arg(&original).arg(original.with_file_name("libc.so.6")).arg(folder.path());
    assert_eq!(Process::spawn(&mut copy).wait().code, Some(0));

    let mut target = Target::start(&mut Command::new(folder.path().join("service")));
    for name in ["service", "libc.so.6"] {
        fs::remove_file(folder.path().join(name)).unwrap();
        fs::copy(&other, folder.path().join(name)).unwrap();
    }
    let maps = fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
    assert!(maps.contains("libc.so.6 (deleted)"), "{maps}");

    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask("leak 10 100");
    assert_leak_is_named(&memleak.report());
}
