//! Source frames, against the interpreter's own traceback. `MEMLEAK_TEST_PYTHON` and
//! `MEMLEAK_TEST_PERL` name other interpreters than the distribution's.

use std::process::Command;
use std::{env, fs};

use memleak_tests::{Memleak, Report, Signal, Site, Target, workspace};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

fn interpreter(variable: &str, default: &str, script: &str) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or(default.into()));
    command.arg(workspace::sources().join("runtime").join(script));
    command
}

fn perl() -> Command {
    interpreter("MEMLEAK_TEST_PERL", "/usr/bin/perl", "frames.pl")
}

/// A report from after the target's exit, and the size and traceback of each planted block.
fn planted(mut command: Command) -> (Report, Vec<(u64, Value)>) {
    let mut target = Target::start(command.arg("--plant"));
    let file = NamedTempFile::new().unwrap();
    let flags = ["--exact", "--census", "off", "--max-frames", "250", "--min-size", "100000"];
    let mut memleak = Memleak::attach(target.pid(), &flags);
    target.ask(&format!("plant {}", file.path().display()));
    target.signal(Signal::KILL);
    (memleak.last_report(), serde_json::from_slice(&fs::read(file).unwrap()).unwrap())
}

#[track_caller]
fn site_of(report: &Report, size: u64) -> Site<'_> {
    report.heap().sites().filter(|site| (size..size + 9000).contains(&site.totals().0)).only()
}

#[track_caller]
fn assert_agrees(report: &Report, planted: &[(u64, Value)]) {
    assert!(planted.len() >= 10);
    for (size, traceback) in planted {
        let site = site_of(report, *size);
        let frames = site.frames().into_iter().filter(|frame| frame["interpreter"].is_string());
        let frames = frames.map(|it| json!([it["function"], it["file"], it["line"]]));
        assert_eq!(frames.collect::<Value>(), *traceback);
        assert!(!site.truncated(), "{traceback}");
    }
}

fn text(report: &Report) -> String {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, (**report).to_string()).unwrap();
    Memleak::run(&["report", file.path().to_str().unwrap(), "-T", "20"]).stdout
}

/// `glance` makes twice as many of the same objects as `remember` keeps, and drops them.
#[track_caller]
fn assert_finds(mut command: Command, kind: &str, type_name: &str, flags: &[&str]) {
    let mut target = Target::start(&mut command);
    target.ask(&format!("leak {kind}"));
    let mut memleak = Memleak::attach(target.pid(), flags);
    let is_blamed = |report: &Report, function: &str| {
        let sites = report.heap().sites().filter(|site| site["verdict"] == "growing");
        sites.iter().any(|site| site.names().iter().any(|name| name.ends_with(function)))
    };
    let report = memleak.report_until("the site", |report| is_blamed(report, "remember"));
    assert!(!is_blamed(&report, "glance"), "{report}");
    let text = text(&report);
    assert!(text.contains(&format!("Leak      {type_name}: ")), "{text}");
    let line = text.lines().find(|line| line.contains("allocated in")).unwrap_or_default();
    assert!(line.contains("/runtime/frames.p"), "{text}");
}

#[test]
fn perls_stacks_are_its_tracebacks_with_native_callers_in_their_place() {
    let (report, planted) = planted(perl());
    assert_agrees(&report, &planted);
    let frames = site_of(&report, planted[2].0).frames();
    let native = frames.iter().position(|it| it.module().is_some_and(|it| it.ends_with("Util.so")));
    let place = |name| frames.iter().position(|frame| frame.function() == Some(name));
    assert!(place("main::__ANON__") < native && native < place("main::plant_all"));
    let text = text(&report);
    assert!(text.contains("frames.pl:23") && !text.contains("Perl_runops"), "{text}");
}

mod python {
    use std::io::Write;
    use std::{panic, thread};

    use memleak_tests::Program;

    use super::*;

    fn python() -> Command {
        interpreter("MEMLEAK_TEST_PYTHON", "/usr/bin/python3", "frames.py")
    }

    #[test]
    fn stacks_are_its_tracebacks_and_its_own_functions_fold_away() {
        let (report, planted) = planted(python());
        assert_agrees(&report, &planted);
        let text = text(&report);
        assert!(text.contains("frames.py:25") && !text.contains("_PyEval_EvalFrame"), "{text}");
    }

    #[test]
    fn catch_shows_the_source_lines() {
        let mut target = Target::start(python().arg("--plant"));
        let flags = ["--size", "200000..209000", "--count", "1", "-p", &target.pid().to_string()];
        let mut memleak = Memleak::start(Memleak::command().arg("catch").args(flags));
        let file = NamedTempFile::new().unwrap();
        target.ask(&format!("plant {}", file.path().display()));
        let text = memleak.wait().stdout;
        assert!(text.contains("frames.py:25") && text.contains("plant_all"), "{text}");
    }

    #[test]
    fn a_launched_interpreter_has_source_frames_in_the_region_views_too() {
        let mut script = NamedTempFile::new().unwrap();
        let lines = "import mmap, time\ndef reserve(): return mmap.mmap(-1, 7 << 20)\n";
        write!(script, "{lines}kept = reserve(); time.sleep(600)").unwrap();
        let command = format!("{} {}", python().get_program().display(), script.path().display());
        let mut memleak = Memleak::trace(&["--mode", "mmap", "-c", &command]);
        let has_it = |report: &Report| !report.view("mmap").through("reserve").is_empty();
        let report = memleak.report_until("the mapping", has_it);
        let site = report.view("mmap").through("reserve").only();
        let frame = site.frames().into_iter().find(|frame| frame.is("reserve")).unwrap();
        assert_eq!((&frame["file"], &frame["line"]), (&json!(script.path()), &json!(2)));
    }

    #[test]
    fn an_interpreter_that_memleak_does_not_know_gets_native_frames_and_a_note() {
        let program = Program::new("runtime/not_python.c").flags(&["-rdynamic"]);
        let folder = tempfile::tempdir().unwrap();
        fs::copy(program.build(), folder.path().join("python3")).unwrap();
        let target = Target::start(&mut Command::new(folder.path().join("python3")));
        let report = Memleak::attach(target.pid(), &["--census", "off"]).finish();
        assert!(report.has_note("no source lines. This is Python 3.99"), "{:?}", report.notes());
    }

    #[test]
    fn a_growing_class_gets_its_line_within_the_budget() {
        assert_finds(python(), "instance", "__main__.Visitor", &[]);
    }

    #[test]
    fn so_does_a_class_that_has_an_init_method() {
        assert_finds(python(), "initialised", "__main__.Order", &[]);
    }

    #[test]
    fn so_do_literals() {
        let find = |kind| thread::spawn(move || assert_finds(python(), kind, kind, &[]));
        for finder in ["dict", "list", "tuple"].map(find) {
            finder.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
        }
    }
}

mod host {
    use super::*;

    #[test]
    fn a_growing_perl_package_gets_its_line_and_its_arenas_blame_nobody() {
        assert_finds(perl(), "instance", "Shop::Visitor", &["--exact"]);
    }
}
