//! For targets that use `programs/ways.h`.

use memleak_tests::{Memleak, Program, Target};

/// Each of the target's ways (see ways.h) must be left with 10 blocks, and nothing else with any.
#[track_caller]
pub fn assert_ways_count_once(target: &mut Target, memleak: &mut Memleak) {
    let ways = target.ask("every_way") as u64;
    let report = memleak.report();
    let heap = report.heap();
    for site in heap.sites().live().iter() {
        let names = site.names();
        assert!(names.iter().any(|name| name.starts_with("with_")), "{site}\n{report}");
        assert!(names.contains(&"main") && !site.truncated(), "{site}");
        assert_eq!(site.totals(), (10_880, 10), "{site}");
        assert_eq!(site["allocated_count"], 30, "{site}");
    }
    assert_eq!(heap.totals(), (ways * 10_880, ways * 10), "{report}");
    assert_eq!(heap.dropped("frees"), 0, "{report}");
}

#[track_caller]
pub fn assert_found(mut target: Target) {
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    assert_ways_count_once(&mut target, &mut memleak);
    target.finish();
}

/// Links a copy of `archive` in which the standard names, and jemalloc's own, have `prefix`.
/// The process's `malloc` is then glibc's.
pub fn with_renamed_archive(program: Program, archive: &str, prefix: &str) -> Program {
    program.flags(&["-c"]).then(&format!(
        r#"archive=$(gcc -print-file-name={archive})
        nm --defined-only --extern-only --quiet "$archive" |
            awk '$3 ~ /^(_Z[nd][wal].*|[a-z_]*(alloc|allocx|free|memalign))$/ && $3 !~ /^(tc|je)_/ {{
                print $3, "{prefix}" $3 }}' | sort -u > names
        objcopy --redefine-syms=names "$archive" renamed.a
        mv $1 main.o; g++ -o $1 main.o renamed.a -pthread; rm renamed.a"#
    ))
}
