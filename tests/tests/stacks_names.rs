//! Frames get the right name from wherever it is kept, or none.

use std::process::Command;

use memleak_tests::{Memleak, Program, Report, Signal, Target};

fn plugin() -> Program {
    Program::new("plugin.c").shared().flags(&["-fno-toplevel-reorder"])
}

/// A target that has loaded `plugin`.
fn loaded(plugin: &Program) -> Target {
    let path = plugin.build();
    let mut target = Program::new("plugin_host.c").start();
    target.ask(&format!("load {}", path.display()));
    target
}

#[track_caller]
fn assert_named(report: &Report) {
    let site = report.heap().through("private_leak").only();
    assert_eq!(site.names()[..3], ["private_leak", "plugin_leak", "main"]);
    assert!(!site.truncated(), "{site}");
}

#[test]
fn names_outlive_the_target() {
    let mut target = loaded(&plugin());
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    // So that it cannot have looked at the stack while the target lived.
    memleak.pause();
    target.ask("call");
    target.finish();
    drop(target);
    memleak.signal(Signal::CONT);
    assert_named(&memleak.last_report());
}

#[test]
fn names_outlive_an_unloaded_plugin() {
    let mut target = loaded(&plugin());
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask("call");
    target.ask("unload");
    assert_named(&memleak.report());
}

#[test]
fn a_library_loaded_after_the_attach_is_unwound_and_named_and_the_gap_is_reported() {
    let path = plugin().build();
    let (mut target, mut memleak) = Program::new("plugin_host.c").start_traced(&[]);
    // Holding memleak keeps the gap open.
    memleak.pause();
    target.ask(&format!("load {}", path.display()));
    target.ask("call");
    memleak.signal(Signal::CONT);

    let mut calls = 1;
    let report = memleak.report_until("a whole stack through the plugin", |report| {
        let found = !report.heap().through("private_leak").through("main").is_empty();
        if !found {
            target.ask("call");
            calls += 1;
        }
        found
    });
    let leaks = report.heap().sites().filter(|site| site.totals().0 == 300 * site.totals().1);
    assert_eq!(leaks.totals().1, calls, "no block is lost in the gap\n{report}");
    assert!(report.has_note("dlopen"), "{report}");
}

mod host {
    use super::*;

    const KEEP_DEBUG: &str = "objcopy --only-keep-debug $1 $1.debug; strip $1";

    fn report_of(plugin: &Program) -> (Report, i64) {
        let mut target = loaded(plugin);
        let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
        let address = target.ask("call");
        (memleak.report(), address)
    }

    #[test]
    fn a_stripped_static_function_is_module_and_offset() {
        let (report, start) = report_of(&plugin().then("strip $1"));
        let site = report.heap().through("plugin_leak").only();
        assert_eq!(site.names()[..3], ["?", "plugin_leak", "main"]);
        let frame = site.frames()[0];
        assert!(frame.module().is_some_and(|path| path.ends_with("/libplugin.so")), "{}", *frame);
        let offset = frame["offset"].as_str().and_then(|text| text.strip_prefix("0x"));
        let offset = i64::from_str_radix(offset.expect("an offset"), 16).expect("hexadecimal");
        assert!((start..start + 32).contains(&offset), "{offset:#x} is not just after {start:#x}");
    }

    #[test]
    fn names_come_from_a_debuglink() {
        let linked = plugin().then(KEEP_DEBUG).then("objcopy --add-gnu-debuglink=$1.debug $1");
        let (report, _) = report_of(&linked);
        assert_named(&report);
        assert!(report.heap().through("private_leak").only().frames()[0]["line"].is_u64());
    }

    #[test]
    fn names_come_from_minidebuginfo() {
        let embedded = plugin().then(KEEP_DEBUG).then(
            "strip --keep-symbol=private_leak $1.debug; xz $1.debug
             objcopy --add-section .gnu_debugdata=$1.debug.xz $1; rm $1.debug.xz",
        );
        assert_named(&report_of(&embedded).0);
    }

    #[test]
    fn names_come_from_the_build_id_directory() {
        let plugin = plugin()
            .flags(&["-Wl,--build-id=0xab00112233445566778899aabbccddeeff001122"])
            .then(KEEP_DEBUG)
            .then("mkdir -p lib/debug/.build-id/ab")
            .then(
                "mv $1.debug lib/debug/.build-id/ab/00112233445566778899aabbccddeeff001122.debug",
            );
        let mut target = loaded(&plugin);
        // Only memleak's own mount namespace gets the directory.
        let script =
            r#"mount -t overlay -o "lowerdir=$1:/usr/lib" none /usr/lib && shift && exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-c", script, "sh"])
            .arg(plugin.build().with_file_name("lib"));
        command.arg(Memleak::command().get_program()).args(["-p", &target.pid().to_string()]);
        let mut memleak = Memleak::start(command.args(["--exact", "--format", "json", "1h"]));
        target.ask("call");
        assert_named(&memleak.report());
    }

    fn assert_rust_is_readable(program: &Program, method: &str) {
        let (mut target, mut memleak) = program.start_traced(&[]);
        target.ask("leak");
        let report = memleak.report();
        let site = report.heap().through(method).only();
        assert_eq!(site.totals(), (4000, 1));
        assert!(site.names().contains(&"names::main") && !site.truncated(), "{site}");
        let mangled =
            |name: &&str| name.starts_with("_ZN") || name.starts_with("_R") || name.contains('$');
        assert!(!site.names().iter().any(mangled), "{site}");
    }

    #[test]
    fn legacy_rust_names_are_readable() {
        assert_rust_is_readable(&Program::new("names.rs"), "names::shop::Basket<T>::füllen");
    }

    #[test]
    fn v0_rust_names_are_readable() {
        let program = Program::new("names.rs").flags(&["-Csymbol-mangling-version=v0"]);
        assert_rust_is_readable(&program, "<names::shop::Basket<u32>>::füllen");
    }
}
