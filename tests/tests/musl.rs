//! musl has neither unwind data nor frame pointers, and stacks through it are still complete.

use memleak_tests::Program;

fn assert_complete(linking: &[&str]) {
    let program = Program::new("through_libc.c").musl().flags(&["-D_GNU_SOURCE", "-fno-builtin"]);
    let (mut target, mut memleak) = program.flags(linking).start_traced(&[]);
    target.ask("leak");
    let report = memleak.report();
    for function in ["by_strdup", "by_asprintf", "by_qsort", "by_signal", "on_thread"] {
        let sites = report.heap().through(function).live();
        assert!(sites.bytes() >= 10, "{function}: {report}");
        let flawed = sites.filter(|site| {
            site.truncated()
                || site.frames().iter().any(|frame| frame["guessed"] == true)
                || site.names().contains(&"main") == (function == "on_thread")
        });
        assert_eq!(flawed.bytes(), 0, "{function}: {report}");
    }
}

#[test]
fn shared() {
    assert_complete(&[]);
}

#[test]
fn linked_statically() {
    assert_complete(&["-static"]);
}
