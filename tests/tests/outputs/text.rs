//! The text report, down a pipe and on a terminal.

use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program, workspace};

use crate::{Trace, succeed};

/// Runs `memleak ARGS` with a terminal for its three streams.
fn on_terminal(trace: &Trace, args: &str, no_color: &str) -> Ended {
    let mut command = Command::new("script");
    command.args(["-qec", &format!(r#""$MEMLEAK" {args}"#), "/dev/null"]);
    command.env("MEMLEAK", workspace::binary()).env("TERM", "xterm").env("NO_COLOR", no_color);
    Process::spawn(command.env("SHELL", "/bin/sh").current_dir(&trace.directory)).wait()
}

#[test]
fn text_has_bccs_lines_and_only_the_programs_frames() {
    let mut target = Program::new("outputs.c").start();
    let pid = target.pid().to_string();
    let mut memleak = Memleak::start(
        Memleak::command().args(["--exact", "-p", &pid, "-T", "1", "--sort", "size", "3600"]),
    );
    target.ask("leak");
    target.finish();
    let text = memleak.wait().stdout;
    let header = text.lines().next().unwrap().replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(header, "[00:00:00] Top 0 stacks with outstanding allocations:", "{text}");
    assert!(text.contains("\n\t100000 bytes in 100 allocations from stack\n"), "{text}");
    let frames = text.lines().filter_map(|line| line.strip_prefix("\t\t")?.split(' ').next());
    assert_eq!(frames.collect::<Vec<_>>(), ["open_session", "serve", "main"], "{text}");
}

#[test]
fn a_terminal_gets_colour_and_no_binary() {
    let trace = Trace::take();
    assert!(!succeed(&mut trace.memleak(&["report", "new.json"])).contains('\x1b'));
    assert!(on_terminal(&trace, "report new.json", "").stdout.contains("\x1b[1m"));
    let plain = on_terminal(&trace, "report new.json", "1").stdout;
    assert!(plain.contains("open_session") && !plain.contains('\x1b'), "{plain}");
    let refused = on_terminal(&trace, "report new.json --format pprof", "");
    assert!(refused.code == Some(2) && refused.stdout.contains("--output"), "{refused:?}");
}
