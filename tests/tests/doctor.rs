//! `memleak doctor`, on this machine and on processes with known faults.

use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program, Target, workspace};

fn doctor(target: &Target, flags: &[&str]) -> Ended {
    Memleak::run(&[&["doctor", "-p", &target.pid().to_string()], flags].concat())
}

fn doctor_with_capabilities(set: &str) -> Ended {
    let mut command = Command::new("setpriv");
    command.args(["--inh-caps=-all", "--bounding-set", set]).arg(workspace::binary());
    Process::spawn(command.arg("doctor")).wait()
}

/// The first line with all the words, and the next one.
fn finding<'a>(ended: &'a Ended, words: &[&str]) -> (&'a str, &'a str) {
    let mut lines = ended.stdout.lines();
    let line = lines.find(|line| words.iter().all(|word| line.contains(word)));
    let line = line.unwrap_or_else(|| panic!("no {words:?} in\n{}{}", ended.stdout, ended.stderr));
    (line, lines.next().unwrap_or_default())
}

#[test]
fn a_machine_that_can_trace_passes() {
    let ended = Memleak::run(&["doctor"]);
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""), "{}", ended.stdout);
    finding(&ended, &["ok", "the programs load", "heap", "faults"]);
    finding(&ended, &["ok", "mapping calls, through"]);
    assert!(!ended.stdout.contains(['\x1b']) && !ended.stdout.contains("Process"));
}

#[test]
fn without_privileges_it_prints_the_command_that_has_them() {
    let ended = doctor_with_capabilities("-all");
    assert_eq!((ended.code, ended.stderr.lines().count()), (Some(2), 1), "{}", ended.stderr);
    finding(&ended, &["FAIL", "CAP_BPF", "sudo ", "memleak doctor"]);
}

#[test]
fn with_the_least_capabilities_it_says_what_more_would_give() {
    let ended = doctor_with_capabilities("-all,+bpf,+perfmon,+setuid");
    assert!(finding(&ended, &["warn", "other users' processes"]).1.ends_with("CAP_SYS_PTRACE"));
    assert!(finding(&ended, &["warn", "perf maps"]).1.ends_with("grant CAP_SETGID"));
}

#[test]
fn it_lists_each_allocators_sites_with_their_cost() {
    let mut command = Program::new("leak.c").command();
    let target = Target::start(command.env("LD_PRELOAD", "libjemalloc.so.2"));
    let ended = doctor(&target, &[]);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    finding(&ended, &["allocator: glibc", "libc.so.6"]);
    finding(&ended, &["allocator: jemalloc", "libjemalloc.so.2"]);
    finding(&ended, &["0x", "low (emulated)", "return probe", " mallocx"]);
    finding(&ended, &["exits: ", "_Znwm"]);
    finding(&ended, &["ok", "unwind data"]);
}

#[test]
fn it_names_the_modules_without_symbols_or_unwind_data() {
    let flags = ["-fno-asynchronous-unwind-tables", "-g0", "-s", "-O0"];
    let target = Program::new("leak.c").flags(&flags).named("bare").start();
    let ended = doctor(&target, &[]);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    let (_, fix) = finding(&ended, &["warn", "/bare has no unwind data"]);
    assert!(fix.contains("-fasynchronous-unwind-tables"), "{fix}");
    let (_, stripped) = ended.stdout.split_once("only for exported functions").unwrap();
    assert!(stripped.contains("debug symbols") && stripped.contains("/bare\n"), "{stripped}");
}

#[test]
fn it_says_why_no_allocator_can_be_probed() {
    let stripped = Program::new("leak.c").flags(&["-static", "-s"]);
    for (program, reason, advice) in [
        (stripped, "regions are traced", "not stripped"),
        (Program::new("pure.go"), "Go has", "pprof"),
    ] {
        let ended = doctor(&program.start(), &[]);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        assert!(finding(&ended, &["warn", "no allocator", reason]).1.contains(advice));
    }
}

#[test]
fn a_pool_or_prefix_that_is_not_there_fails() {
    let target = Program::new("leak.c").start();
    for (flags, words) in [(["--pool", "alloc=absent"], "absent"), (["-S", "my_"], "my_malloc")] {
        let ended = doctor(&target, &flags);
        assert!(ended.code == Some(2) && ended.stderr.contains(words), "{}", ended.stderr);
    }
}

#[test]
fn workers_that_run_the_same_code_are_examined_once() {
    let program = Program::new("leak.c");
    let [first, second] = [(); 2].map(|()| program.start());
    let ended = Memleak::run(&["doctor", "-p", &format!("{},{}", first.pid(), second.pid())]);
    finding(&ended, &["the same code as process"]);
    assert_eq!(ended.stdout.matches("allocator: glibc").count(), 1);
}

#[test]
fn a_32_bit_process_is_refused() {
    let flags = ["-m32", "-nostdlib", "-static", "-ffreestanding"];
    let target = Program::new("narrow.c").flags(&flags).start();
    let traced = Memleak::run(&["-p", &target.pid().to_string()]);
    for ended in [doctor(&target, &[]), traced] {
        assert!(ended.code == Some(2) && ended.stderr.contains("32-bit"), "{}", ended.stderr);
    }
}
