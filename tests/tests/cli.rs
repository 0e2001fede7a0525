//! When reports come, how memleak ends, and what it says to bad input.

use std::process::Command;

use memleak_tests::{Ended, Memleak, Process, Program, Report, Signal, Target};

fn leaker() -> Target {
    Program::new("leak.c").start()
}

#[test]
fn nonsense_is_refused_in_one_line() {
    let target = leaker();
    let pid = target.pid().to_string();
    for (flags, mention) in [
        (&["0"][..], "INTERVAL"),
        (&["soon"], "soon"),
        (&["1", "0"], "COUNT"),
        (&["-z", "100", "-Z", "10"], "-size"),
        (&["-s", "0"], "sample-rate"),
        (&["--fail-above", "lots"], "lots"),
        (&["--mode", "stack"], "heap"),
        (&["--format", "yaml"], "json"),
        (&["--max-blocks", "0"], "--max-blocks"),
        (&["--max-frames", "1000000"], "--max-frames"),
        (&["--exact", "--sample-bytes", "1M"], "--exact"),
        (&["-c", "true"], "--"),
        (&["--pool", "take"], "alloc="),
        (&["--pool", "alloc=no_such_function,free=free"], "no_such_function"),
        (&["-O", "/no/such/library.so"], "library.so"),
        (&["--output", "/no/such/folder/report.json"], "/no/such/folder"),
        (&["--no-such-flag"], "--no-such-flag"),
    ] {
        Memleak::run(&[&["-p", &pid], flags].concat()).assert_refused(mention);
    }
}

#[test]
fn without_a_target_it_says_how_to_name_one() {
    let ended = Memleak::run(&[]);
    assert_eq!(ended.code, Some(2));
    assert!(ended.stderr.contains("-p"), "{ended:?}");
}

#[test]
fn what_is_not_a_process_is_refused() {
    // Above the kernel's largest PID.
    Memleak::run(&["-p", "4194305"]).assert_refused("4194305");
    Memleak::run(&["-p", "0"]).assert_refused("0");
    Memleak::run(&["-p", "nginx"]).assert_refused("nginx");
    Memleak::run(&["-p", ""]).assert_refused("PID");

    let mut target = Program::new("lifecycle.c").start();
    target.ask("end_main_thread");
    let tasks = procfs::process::Process::new(target.pid() as i32).unwrap().tasks().unwrap();
    let thread = tasks.map(|task| task.unwrap().tid).find(|&tid| tid as u32 != target.pid());
    let ended = Memleak::run(&["-p", &thread.unwrap().to_string()]);
    ended.assert_refused("thread");
    ended.assert_refused(&target.pid().to_string());

    // Ended, and not yet reaped.
    target.finish();
    Memleak::run(&["-p", &target.pid().to_string()]).assert_refused("exited");
}

#[test]
fn a_missing_privilege_is_refused_with_the_fix() {
    let target = leaker();
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(Memleak::command().get_program());
    Process::spawn(command.args(["-p", &target.pid().to_string()])).wait().assert_refused("sudo");
}

#[test]
fn count_reports_come_an_interval_apart() {
    let target = leaker();
    let ended = Memleak::run(&["-p", &target.pid().to_string(), "--format", "json", "0.2", "3"]);
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert!(ended.stderr.lines().any(|line| line.starts_with("Attached to")), "{ended:?}");
    let reports: Vec<_> = ended.stdout.lines().map(Report::parse).collect();
    assert_eq!(reports.len(), 3);
    for (report, least) in reports.iter().zip([0.19, 0.39, 0.59]) {
        assert!(report["window"]["seconds"].as_f64().unwrap() >= least, "{}", report["window"]);
        assert_eq!(report["run_id"], reports[0]["run_id"]);
        assert!(!report.notes().is_empty(), "a run that saw no call must say so\n{report}");
    }
}

#[test]
fn a_requested_report_shows_the_change_since_the_last() {
    let (mut target, mut memleak) = Program::new("leak.c").start_traced(&[]);
    target.ask("leak 10 100");
    memleak.report();
    target.ask("leak 3 100");
    let report = memleak.report();
    let site = report.heap().through("leak").only();
    assert_eq!((site.totals(), site["delta_bytes"].as_i64()), ((1300, 13), Some(300)));
}

#[test]
fn interrupt_and_terminate_print_one_last_report() {
    for signal in [Signal::INT, Signal::TERM] {
        let (mut target, mut memleak) = Program::new("leak.c").start_traced(&[]);
        target.ask("leak 10 100");
        memleak.signal(signal);
        let ended = memleak.wait();
        assert_eq!((ended.code, ended.stdout.lines().count()), (Some(0), 1), "{ended:?}");
        assert_eq!(Report::parse(&ended.stdout).heap().through("leak").totals(), (1000, 10));
        target.finish();
    }
}

#[test]
fn the_targets_exit_prints_a_last_report_with_its_status() {
    let (mut target, mut memleak) = Program::new("lifecycle.c").start_traced(&[]);
    target.ask("leak 10 100");
    target.send("exit 7");
    let report = memleak.last_report();
    assert_eq!(report.heap().through("leak").totals(), (1000, 10), "{report}");
    assert_eq!(report["target"]["processes"][0]["exit"]["code"], 7, "{report}");
}

#[test]
fn fail_above_judges_the_last_report_whatever_its_age() {
    let run = |limit| -> Ended {
        let flags = ["--fail-above", limit, "-o", "3600000"];
        let (mut target, mut memleak) = Program::new("leak.c").start_traced(&flags);
        target.ask("leak 8 128");
        memleak.signal(Signal::INT);
        memleak.wait()
    };
    for (limit, code) in [("1K", 0), ("1KB", 1), ("1023", 1)] {
        assert_eq!(run(limit).code, Some(code), "1024 bytes against {limit}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let target = leaker();
    let script = r#"("$0" -p "$1" 0.05; echo "status $?" >&2) | head -n 1"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(Memleak::command().get_program()).arg(target.pid().to_string());
    let ended = Process::spawn(&mut shell).wait();
    assert!(ended.stderr.ends_with("status 0\n") && !ended.stderr.contains("pipe"), "{ended:?}");
}
