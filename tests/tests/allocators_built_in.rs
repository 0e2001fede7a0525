//! Allocators that are part of the program: its own, inlined ones, and ones that were stripped.

mod ways;

use memleak_tests::{Memleak, Program, Redis};
use ways::{assert_found, with_renamed_archive};

fn doctor(pid: u32, flags: &[&str]) -> String {
    let ended = Memleak::run(&[&["doctor", "-p", &pid.to_string()], flags].concat());
    assert_eq!(ended.code, Some(0), "{}{}", ended.stdout, ended.stderr);
    ended.stdout
}

/// The row for `function` in the doctor's table of probes.
fn probe_row<'a>(sheet: &'a str, function: &str) -> Option<&'a str> {
    sheet
        .lines()
        .map(str::trim)
        .find(|it| it.starts_with("0x") && it.ends_with(&format!(" {function}")))
}

#[track_caller]
fn assert_said_to_be_unseen(program: &Program, words: &str) {
    let target = program.start();
    let sheet = doctor(target.pid(), &[]);
    assert!(sheet.contains(words) && !sheet.contains("ok    allocator"), "{sheet}");
    let report = Memleak::attach(target.pid(), &[]).finish();
    assert!(report.has_note(words), "{report}");
}

#[test]
fn a_malloc_that_switches_fibres_and_threads_lives_and_is_counted() {
    let program = Program::new("fibres.c").flags(&["-fno-builtin"]);
    let (mut target, mut memleak) = program.start_traced(&[]);
    let calls = target.ask("run 40") as u64;
    let report = memleak.finish();
    let heap = report.heap();
    for (function, size) in [("leak", 128), ("leak_zeroed", 64), ("leak_resized", 32)] {
        assert_eq!(heap.through(function).totals(), (calls * size, calls), "{report}");
    }
    assert_eq!(heap.totals(), (calls * 224, calls * 3), "{report}");
    assert_eq!(heap.sites().sum("allocated_count"), calls * 5, "{report}");

    let mut sampling = Memleak::attach(target.pid(), &[]);
    target.ask("run 40");
    sampling.finish();
    target.finish();
}

/// Most kernels would kill a target that has shadow stacks on, which few machines can show.
#[test]
#[cfg(target_arch = "x86_64")]
fn no_probe_sits_on_a_call_instruction() {
    let (program, pool) = (Program::new("early_call.c"), ["--pool", "alloc=obtain,free=release"]);
    let (mut target, mut memleak) = program.start_traced(&pool);
    target.ask("once");
    assert_eq!(memleak.finish().heap().totals(), (100, 1));

    let sheet = doctor(target.pid(), &pool);
    let site = probe_row(&sheet, "release").and_then(|row| row[2..].split(' ').next());
    let offset = usize::from_str_radix(site.expect("a site"), 16).expect("an offset");
    assert_ne!(std::fs::read(program.build()).expect("the program")[offset], 0xe8, "{sheet}");
}

fn wrapped(prefix: &str, flags: &[&str]) -> Program {
    Program::new("wrapped.c").flags(&[&format!("-DPREFIX={prefix}")]).flags(flags)
}

#[test]
fn redis_and_valkey_wrappers_are_probed_if_the_allocator_is_inlined_into_them() {
    for prefix in ["z", "valkey_"] {
        assert_found(wrapped(prefix, &["-DINLINED"]).start());
    }
}

#[test]
fn wrappers_that_call_the_allocator_get_no_probes() {
    let (target, debian) = (wrapped("z", &[]).start(), Redis::start());
    for sheet in [target.pid(), debian.pid()].map(|pid| doctor(pid, &[])) {
        assert!(sheet.contains("ok    allocator: jemalloc"), "{sheet}");
        assert_eq!(probe_row(&sheet, "zmalloc"), None);
    }
    assert_found(target);
}

#[test]
fn an_allocator_that_is_inlined_into_other_functions_is_said_to_be_unseen() {
    assert_said_to_be_unseen(&wrapped("my_", &["-DINLINED"]), "malloc is inlined into 1 of");
}

#[test]
fn redis_with_jemalloc_inlined_shows_its_sites_and_their_frees() {
    let mut redis = Redis::with_inlined_jemalloc();
    let mut memleak = Memleak::attach(redis.pid(), &["--exact"]);
    for key in 0..200 {
        redis.ask(&format!("SETRANGE key{key} 9999 x"));
    }
    let mut values = |count: u64| {
        let report = memleak.report();
        let (bytes, _) = report.heap().through("setrangeCommand").totals();
        // Each key also has a few small blocks.
        assert!((count * 10_000..count * 10_200 + 8192).contains(&bytes), "{bytes}\n{report}");
    };
    values(200);
    for key in 0..150 {
        redis.ask(&format!("DEL key{key}"));
    }
    values(50);
    assert_eq!(redis.ask("PING"), "PONG");
}

/// jemalloc under a prefix, as Rust has it, in a program whose symbols are in a file beside it.
fn stripped_jemalloc() -> Program {
    let program = Program::new("native_api.c").flags(&["-fno-builtin", "-DJEMALLOC=_rjem_"]);
    split(with_renamed_archive(program, "libjemalloc_pic.a", "_rjem_"))
}

fn split(program: Program) -> Program {
    program.then(
        "objcopy --only-keep-debug $1 $1.debug; objcopy --strip-all --add-gnu-debuglink=$1.debug $1",
    )
}

#[test]
fn a_stripped_allocator_is_found_through_the_debug_file() {
    let target = stripped_jemalloc().start();
    assert!(doctor(target.pid(), &[]).contains("ok    allocator: jemalloc"));
    assert_found(target);
    assert_found(split(newer_api("MIMALLOC_3")).start());
}

#[test]
fn a_stripped_allocator_with_another_builds_debug_file_is_said_to_be_unseen() {
    let program = stripped_jemalloc().then(
        r"printf '\4\0\0\0\24\0\0\0\3\0\0\0GNU\0another build of it!' > note
        objcopy --update-section .note.gnu.build-id=note $1",
    );
    assert_said_to_be_unseen(&program, "has jemalloc built in, without symbols");
}

fn newer_api(allocator: &str) -> Program {
    Program::new("newer_api.c").flags(&["-fno-builtin", &format!("-D{allocator}")])
}

#[test]
fn googles_tcmalloc() {
    assert_found(newer_api("GOOGLE_TCMALLOC").start());
}

#[test]
fn mimallocs_newer_functions() {
    assert_found(newer_api("MIMALLOC_3").start());
}

#[test]
fn mimallocs_strdup_counts_the_length_of_the_copy() {
    let (mut target, mut memleak) =
        Program::new("strings.c").flags(&["-lmimalloc"]).start_traced(&[]);
    // The probes measure a string in pieces of 32 KiB.
    let lengths = [0, 9, 32_766, 32_767, 32_768, 200_000];
    for length in lengths {
        target.ask(&format!("copy {length}"));
    }
    let [whole, half] = [1, 2].map(|part| lengths.iter().map(|it| it / part + 1).sum::<u64>());
    let report = memleak.finish();
    for (function, bytes) in [("whole", whole), ("half", half), ("in_heap", whole)] {
        assert_eq!(report.heap().through(function).totals(), (bytes, 6), "{function}\n{report}");
    }
    assert_eq!(report.heap().totals(), (2 * whole + half, 18), "{report}");
}
