//! `-c`: the program is traced from its first instruction, and does not outlive memleak.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Report, Signal, children, eventually};

fn quoted(program: &Program) -> String {
    format!("'{}'", program.build().display())
}

#[test]
fn nothing_is_missed_however_early() {
    let program = Program::new("early_leak.c");
    for program in [program.clone(), program.clone().flags(&["-static"]), program.musl()] {
        let ended = Memleak::run(&["-c", &quoted(&program), "--exact", "--format", "json"]);
        assert_eq!(ended.code, Some(0), "{ended:?}");
        // The child's own output must not have mixed with it.
        let report = Report::parse(&ended.stdout);
        assert_eq!(report.heap().through("before_main").totals(), (111, 1), "{report}");
        assert_eq!(report.heap().through("main").totals(), (222, 1), "{report}");
        assert_eq!(report["target"]["processes"][0]["exit"]["code"], 5, "{report}");
        assert!(ended.stderr.contains("ok 0\n"), "{ended:?}");
    }
}

#[test]
fn words_are_split_as_a_shell_would_but_not_expanded() {
    let line = format!(
        r#"{} plain 'two words' "a\"b" c\ d $HOME *"#,
        quoted(&Program::new("early_leak.c"))
    );
    let ended = Memleak::run(&["-c", &line]);
    assert!(ended.stdout.contains(r#"<plain><two words><a"b><c d><$HOME><*>"#), "{ended:?}");
}

#[test]
fn a_leak_fails_a_run_with_fail_above() {
    let line = quoted(&Program::new("early_leak.c"));
    assert_eq!(Memleak::run(&["-c", &line, "--fail-above", "332"]).code, Some(1));
    assert_eq!(Memleak::run(&["-c", &line, "--fail-above", "333"]).code, Some(0));
}

#[test]
fn what_cannot_be_launched_is_refused() {
    Memleak::run(&["-c", "/no/such/program"]).assert_refused("/no/such/program");
    Memleak::run(&["-c", "/etc/passwd"]).assert_refused("/etc/passwd");
    Memleak::run(&["-c", "true 'unclosed"]).assert_refused("quot");
    Memleak::run(&["-c", " "]).assert_refused("command");
}

#[test]
fn the_child_inherits_stdin_and_is_terminated_with_memleak() {
    let line = quoted(&Program::new("leak.c"));
    for signal in [Signal::INT, Signal::KILL] {
        let mut memleak = Memleak::trace(&["-c", &line, "--exact"]);
        memleak.send("leak 10 100");
        memleak.wait_for_stderr("ok 0");
        assert_eq!(memleak.report().heap().totals(), (1000, 10));

        let child = procfs::process::Process::new(children(memleak.pid())[0] as i32).unwrap();
        memleak.signal(signal);
        // Its stdin is still open, so only a signal ends it.
        eventually("the child to end", || (!child.is_alive()).then_some(()));
    }
}

#[test]
fn a_script_that_execs_the_program_is_followed() {
    let line = format!(r#"sh -c "exec {}""#, quoted(&Program::new("leak.c")));
    let mut memleak = Memleak::trace(&["-c", &line, "--exact"]);
    memleak.wait_for_stderr("ready");
    eventually("the program's leak", || {
        memleak.send("leak 1 100");
        memleak.wait_for_stderr("ok 0");
        (!memleak.report().heap().through("leak").through("main").is_empty()).then_some(())
    });
}

#[test]
fn under_sudo_the_child_runs_as_the_invoking_user() {
    // The user may not be able to reach the build directory.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let program = Program::new("early_leak.c").build();
    assert!(Command::new("cp").arg(program).arg(folder.path()).status().unwrap().success());

    let mut command = Memleak::command();
    command.arg("-c").arg(folder.path().join("early_leak")).args(["--format", "json"]);
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    let ended = Process::spawn(&mut command).wait();
    assert!(ended.stderr.contains("ok 65534\n"), "{ended:?}");
    assert_eq!(Report::parse(&ended.stdout).heap().through("main").totals(), (222, 1));
}
