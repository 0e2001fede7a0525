//! A call that never returns does not hide the calls that follow it.

use memleak_tests::{Memleak, Program};

#[test]
fn calls_after_a_longjmp_out_of_malloc_are_counted() {
    let mut target = Program::new("escape.c").start();
    let mut memleak = Memleak::attach(target.pid(), &["--exact", "-S", "own_"]);
    target.ask("escape 10");
    let report = memleak.report();
    assert_eq!(report.heap().through("deeper").totals(), (320, 10), "{report}");
    assert_eq!(report.heap().totals(), (480, 20), "{report}");
}
