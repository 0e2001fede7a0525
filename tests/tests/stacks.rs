//! Stacks are complete without frame pointers, and marked where they cannot be.

use memleak_tests::{Memleak, Program, Report, Site};

fn program() -> Program {
    Program::new("stacks.c").flags(&["-fno-builtin"])
}

fn report_after(commands: &[&str], flags: &[&str]) -> Report {
    let (mut target, mut memleak) = program().start_traced(flags);
    for command in commands {
        target.ask(command);
    }
    memleak.report()
}

/// Checks the stack from its top to `main`, where `...` stands for frames in the C library, and
/// that it goes on to the entry point by unwind data alone.
#[track_caller]
fn assert_complete(site: Site, expected: &[&str]) {
    let mut names = Vec::new();
    for frame in site.frames() {
        let in_libc = frame.module().is_none_or(|path| !path.ends_with("/stacks"));
        names.push(if in_libc { "..." } else { frame.function().unwrap_or("?") });
        assert_eq!(frame["guessed"], false, "{site}");
    }
    names.dedup_by(|a, b| a == b && *a == "...");
    assert_eq!(names, [expected, &["main", "...", "_start"]].concat(), "{site}");
    assert!(!site.truncated(), "{site}");
    assert_eq!(site.totals(), (100, 1), "{site}");
}

#[test]
fn two_callers_of_one_wrapper_are_two_sites() {
    let report = report_after(&["two_callers"], &[]);
    assert_eq!(report.heap().sites().len(), 2, "{report}");
    for caller in ["first_caller", "second_caller"] {
        assert_complete(report.heap().through(caller).only(), &["wrapper", caller]);
    }
}

#[test]
fn awkward_frames_are_walked() {
    let commands = ["callback", "alloca 5000", "large_frame", "recurse 100", "call_ends_function"];
    let report = report_after(&commands, &[]);
    for expected in [
        &["wrapper", "compare", "...", "sort"][..],
        &["wrapper", "inner_alloca", "outer_alloca"],
        &["wrapper", "large_frame"],
        &["recurse"; 100],
        &["wrapper", "never_returns", "call_ends_function", "jump_back"],
    ] {
        assert_complete(report.heap().through(expected[1]).only(), expected);
    }
}

#[test]
fn a_signal_handlers_stack_goes_on_into_the_interrupted_code() {
    let report = report_after(&["signal"], &[]);
    assert_complete(report.heap().sites().only(), &["wrapper", "handler", "...", "interrupted"]);
}

#[test]
fn a_stack_under_new_is_complete() {
    let (mut target, mut memleak) = Program::new("names.cpp").start_traced(&[]);
    target.ask("leak");
    let report = memleak.report();
    let heap = report.heap();
    assert_eq!(
        heap.through("shop::Basket<int>::add").through("main").totals(),
        (100, 1),
        "{report}"
    );
    assert_eq!(heap.through("shop::fill_shelf").through("main").totals(), (824, 2), "{report}");
    assert!(heap.sites().iter().all(|site| !site.truncated()), "{report}");
}

#[test]
fn a_stack_over_the_limit_is_marked_truncated() {
    let report = report_after(&["recurse 200"], &[]);
    let site = report.heap().sites().only();
    assert!(site.truncated(), "{site}");
    assert!(site.names().len() >= 127, "{site}");
    assert!(site.names().iter().all(|&name| name == "recurse"), "{site}");
}

#[test]
fn the_limit_on_frames_can_be_raised() {
    let report = report_after(&["recurse 200"], &["--max-frames", "256"]);
    assert_complete(report.heap().sites().only(), &["recurse"; 200]);
}

#[test]
fn code_without_unwind_data_is_guessed_or_truncated_but_never_invented() {
    let report = report_after(&["frame_pointer", "false_frame"], &[]);

    let site = report.heap().through("with_false_frame").only();
    assert_eq!(site.names(), ["wrapper", "with_false_frame"]);
    assert!(site.truncated(), "{site}");

    let site = report.heap().through("with_frame_pointer").only();
    assert!(site.names().starts_with(&["wrapper", "with_frame_pointer", "main"]), "{site}");
    let guessed: Vec<_> = site.frames().iter().map(|frame| frame["guessed"] == true).collect();
    assert_eq!(guessed[..3], [false, false, true], "{site}");
}

#[test]
fn frames_have_the_line_of_the_call_inlined_callers_and_any_name() {
    let mut target = program().start();
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    let line = target.ask("call_ends_line");
    target.ask("inlined");
    target.ask("non_ascii");
    let report = memleak.report();

    let caller = report.heap().through("call_ends_line").only().frames()[1];
    assert_eq!(caller["line"], line);
    assert!(caller["file"].as_str().is_some_and(|file| file.ends_with("stacks.c")), "{}", *caller);

    let site = report.heap().through("has_inlined_calls").only();
    assert_complete(site, &["inlined_inner", "inlined_outer", "has_inlined_calls"]);
    let inlined: Vec<_> = site.frames().iter().map(|frame| frame["inlined"] == true).collect();
    assert_eq!(inlined[..4], [true, true, false, false]);

    assert_complete(report.heap().through("größe_漏れ").only(), &["größe_漏れ"]);
}
