//! Every allocator is found without flags, however it is linked, and each call counts once.

mod ways;

use memleak_tests::{Memleak, Program, Target};
use ways::{assert_found, assert_ways_count_once};

const JEMALLOC: &str = "libjemalloc.so.2";
const TCMALLOC: &str = "libtcmalloc_minimal.so.4";
const MIMALLOC: &str = "libmimalloc.so.2";

fn operators() -> Program {
    Program::new("operators.cpp").flags(&["-fno-builtin", "-fno-allocation-dce"])
}

fn preloading(library: &str) -> Target {
    let target = Target::start(operators().command().env("LD_PRELOAD", library));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", target.pid())).expect("its maps");
    assert!(maps.contains(library), "{library} is not installed");
    target
}

/// An exception cannot unwind through a return probe. It also leaves `new` without passing an exit,
/// after which the next calls must not be taken for nested ones.
#[track_caller]
fn assert_found_and_bad_alloc_is_caught(mut target: Target) {
    assert_eq!(target.ask("run_out"), 6, "even untraced");
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    assert_eq!(target.ask("run_out"), 6);
    assert_ways_count_once(&mut target, &mut memleak);
    target.finish();
}

#[test]
fn glibc() {
    assert_found_and_bad_alloc_is_caught(operators().start());
}

#[test]
fn preloaded_jemalloc() {
    assert_found_and_bad_alloc_is_caught(preloading(JEMALLOC));
}

#[test]
fn preloaded_tcmalloc() {
    assert_found_and_bad_alloc_is_caught(preloading(TCMALLOC));
}

/// Debian's is built as C: its `new` aborts where the others throw, traced or not.
#[test]
fn preloaded_mimalloc() {
    assert_found(preloading(MIMALLOC));
}

mod host {
    use super::ways::with_renamed_archive;
    use super::*;

    /// A probe belongs to the file, so its handler also runs for processes that it is not meant
    /// for, if they have the breakpoint: from their own tracer, or inherited.
    #[test]
    fn bad_alloc_is_caught_beside_another_tracer_and_in_an_unfollowed_child() {
        let mut targets = [preloading(JEMALLOC), preloading(JEMALLOC)];
        let mut tracers = [0, 1].map(|index| Memleak::attach(targets[index].pid(), &["--exact"]));
        for (target, memleak) in targets.iter_mut().zip(&mut tracers) {
            assert_eq!(target.ask("run_out"), 6);
            // So that it cannot clean the child first.
            memleak.pause();
            assert_eq!(target.ask("run_out_in_child"), 6);
        }
    }

    fn native_api(allocator: &str) -> Program {
        Program::new("native_api.c").flags(&["-fno-builtin", &format!("-D{allocator}")])
    }

    fn linking(program: Program, library: &str) -> Target {
        program.flags(&["-Wl,--no-as-needed", &format!("-l:{library}")]).start()
    }

    #[test]
    fn linked_jemalloc() {
        assert_found(linking(native_api("JEMALLOC="), JEMALLOC));
    }

    #[test]
    fn linked_tcmalloc() {
        assert_found(linking(native_api("TCMALLOC"), TCMALLOC));
    }

    #[test]
    fn linked_mimalloc() {
        assert_found(linking(native_api("MIMALLOC"), MIMALLOC));
    }

    #[test]
    fn static_jemalloc() {
        assert_found_and_bad_alloc_is_caught(linking(operators(), "libjemalloc_pic.a"));
    }

    #[test]
    fn static_tcmalloc() {
        assert_found_and_bad_alloc_is_caught(linking(operators(), "libtcmalloc_minimal.a"));
    }

    #[test]
    fn static_glibc_and_libstdcxx() {
        assert_found_and_bad_alloc_is_caught(operators().flags(&["-static"]).start());
    }

    #[test]
    fn static_jemalloc_with_a_prefix() {
        for prefix in ["je_", "_rjem_"] {
            let program = native_api(&format!("JEMALLOC={prefix}"));
            assert_found(with_renamed_archive(program, "libjemalloc_pic.a", prefix).start());
        }
    }

    #[test]
    fn static_tcmalloc_by_its_prefix_alone() {
        let program = native_api("TCMALLOC");
        assert_found(with_renamed_archive(program, "libtcmalloc_minimal.a", "unused_").start());
    }

    /// Debian has no static mimalloc, so a stand-in carries its names.
    #[test]
    fn static_functions_with_mimallocs_prefix() {
        let program = Program::new("own_allocator.c").flags(&["-DPREFIX=mi_"]);
        let (mut target, mut memleak) = program.start_traced(&[]);
        target.ask("churn 10 50");
        target.ask("leak 10 100");
        assert_eq!(memleak.report().heap().totals(), (1000, 10));
    }

    #[test]
    fn two_allocators_in_one_process() {
        let (mut target, mut memleak) = Program::new("two_allocators.rs").start_traced(&[]);
        target.ask("leak");
        let report = memleak.report();
        let heap = report.heap();
        assert_eq!(heap.through("two_allocators::leak_in_rust").totals(), (3000, 1), "{report}");
        assert_eq!(heap.through("two_allocators::leak_in_c").totals(), (500, 1), "{report}");
    }

    #[track_caller]
    fn assert_falls_back_to_regions(program: &Program, command: &str, least_bytes: u64) {
        let mut target = program.start();
        let mut memleak = Memleak::attach(target.pid(), &[]);
        target.ask(command);
        let report = memleak.finish();
        assert!(report["heap"].is_null(), "{report}");
        assert!(report.has_note("allocator"), "{report}");
        assert!(report.view("mmap").totals().0 >= least_bytes, "{report}");
        target.finish();
    }

    #[test]
    fn a_static_stripped_program_is_traced_by_its_regions() {
        let program = Program::new("leak.c").flags(&["-static", "-s"]);
        assert_falls_back_to_regions(&program, "leak 10 1048576", 10 << 20);
    }

    #[test]
    fn pure_go_is_traced_by_its_regions() {
        assert_falls_back_to_regions(&Program::new("pure.go"), "grow", 60 << 20);
    }

    #[test]
    fn go_with_cgo_runs_on_and_its_c_leak_is_found() {
        let (mut target, mut memleak) = Program::new("with_cgo.go").start_traced(&[]);
        target.ask("leak");
        let report = memleak.report();
        assert_eq!(report.heap().through("leak_in_c").totals(), (40_000, 400), "{report}");
        target.finish();
    }
}
