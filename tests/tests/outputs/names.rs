//! What the outputs call frames and processes.

use std::fs;

use memleak_tests::{Memleak, Program, Report};

use crate::{Trace, succeed};

/// `templates.cpp` after one round of leaks.
fn templates(flags: &[&str]) -> Trace {
    let (mut target, mut memleak) = Program::new("templates.cpp").flags(flags).start_traced(&[]);
    target.ask("leak");
    Trace::of(memleak.finish())
}

fn rendered(trace: &Trace, name: &str, flags: &[&str]) -> String {
    fs::read_to_string(trace.render(name, flags)).unwrap()
}

fn frame_names(text: &str) -> Vec<&str> {
    let lines = text.lines().take_while(|line| !line.is_empty());
    lines.filter_map(|line| line.strip_prefix("\t\t")?.split("  ").next()).collect()
}

/// The names under the one site of this size.
#[track_caller]
fn stack(text: &str, bytes: u64) -> Vec<&str> {
    frame_names(text.split_once(&format!("\t{bytes} bytes in 1 ")).expect(text).1)
}

#[test]
fn cpp_names_are_short_and_library_frames_are_folded() {
    let trace = templates(&["-O0"]);
    let text = rendered(&trace, "leak.txt", &["-T", "99"]);
    let make_shared = "std::make_shared<shop::Session, std::string const&, ...>";
    assert_eq!(
        stack(&text, 1001),
        ["shop::Session::Session", make_shared, "shop::open_session", "main"]
    );
    assert_eq!(stack(&text, 1002), ["shop::collect<std::string>", "main"]);
    let function = "std::function<void (std::string const&)>::operator()";
    assert_eq!(
        stack(&text, 1003),
        ["main::{lambda#1}::operator()", function, "shop::call_back", "main"]
    );
    for name in ["leak.svg", "leak.html", "leak.folded", "leak.prom"] {
        let output = rendered(&trace, name, &[]);
        assert!(output.contains("shop::Session::Session"), "{name}");
        assert!(!output.contains("basic_string") && !output.contains("_ZSt"), "{name}");
    }
    let json = rendered(&trace, "leak.json", &[]);
    assert!(json.contains("shop::Session::Session(std::__cxx11::basic_string<char, "));
    assert!(json.contains("std::_Construct<"));

    let ignoring = rendered(&trace, "ignoring.json", &["--ignore", "^shop::collect<std::string>$"]);
    let ignoring = Report::parse(&ignoring);
    assert_eq!(ignoring.heap().sites().filter(|site| site["ignored"] == true).bytes(), 1002);
}

#[test]
fn without_debug_information_a_return_type_does_not_hide_whose_function_it_is() {
    let metrics = rendered(&templates(&["-g0"]), "leak.prom", &[]);
    for function in ["shop::append", "shop::collect<std::string>", "core::Engine::start"] {
        assert!(metrics.contains(&format!("function=\"{function}\"")), "{function}\n{metrics}");
    }
}

#[test]
fn catch_prints_short_names() {
    let mut target = Program::new("templates.cpp").flags(&["-O0"]).start();
    let arguments = ["catch", "-p", &target.pid().to_string(), "--size", "1002", "--count", "1"];
    let mut memleak = Memleak::start(Memleak::command().args(arguments));
    target.ask("leak");
    assert_eq!(frame_names(&memleak.wait().stdout), ["shop::collect<std::string>", "main"]);
}

#[test]
fn only_a_stripped_program_gets_a_note_on_where_names_come_from() {
    let report_of = |program: Program| {
        let (mut target, mut memleak) = program.start_traced(&[]);
        target.ask("leak 1 100");
        memleak.finish()
    };
    let program = Program::new("leak.c").flags(&["-Wl,--build-id=0xab0011223344556677"]);
    let report = report_of(program.then("strip $1"));
    for words in ["/leak is stripped", "/usr/lib/debug/.build-id/ab/0011223344556677.debug"] {
        assert!(report.has_note(words), "{:?}", report.notes());
    }
    // A symbol table need not cover all of the code.
    let report = report_of(Program::new("leak.c").then("objcopy -g --strip-symbol=leak $1"));
    assert_eq!(report.heap().through("main").only().names()[0], "?");
    assert!(!report.has_note("stripped"), "{:?}", report.notes());
}

#[test]
fn unrelated_programs_are_each_named() {
    let (first, second) = (Program::new("leak.c").start(), Program::new("outputs.c").start());
    let mut memleak =
        Memleak::trace(&["--exact", "-p", &format!("{},{}", first.pid(), second.pid())]);
    let both = format!("leak (PID {}), outputs (PID {})", first.pid(), second.pid());
    assert!(memleak.stderr().contains(&both.to_lowercase()), "{}", memleak.stderr());
    let trace = Trace::of(memleak.finish());
    let processes = &trace.report["target"]["processes"];
    assert_eq!([&processes[0]["name"], &processes[1]["name"]], ["leak", "outputs"]);
    assert!(rendered(&trace, "both.txt", &[]).contains(&both));
    assert!(rendered(&trace, "both.svg", &[]).contains("leak, outputs: "));
}

#[test]
fn the_flame_graph_marks_growing_sites_alone() {
    let snapshot = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/snapshot-v1.json.gz");
    let report =
        |flags: &[&str]| succeed(Memleak::command().args(["report", snapshot]).args(flags));
    let svg = report(&["--format", "flamegraph"]);
    assert_eq!(svg.matches("<title>[growing] (").count(), 1);
    assert!(svg.contains("<title>[growing] (8,000 bytes") && svg.contains("red marks the growing"));
    assert!(!report(&["--format", "flamegraph", "--ignore", "^leak$"]).contains("[growing]"));
    assert!(!report(&["--format", "folded"]).contains("growing"));
}

#[test]
fn text_says_why_sites_are_missing_from_a_saved_report() {
    let trace = Trace::take();
    let cut = Trace::of(Report::parse(&rendered(&trace, "cut.json", &["-T", "3"])));
    let text = rendered(&cut, "cut.txt", &[]);
    assert!(text.contains("2 sites cut by -T when this report was saved"), "{text}");
}
