//! A site's net growth is less the frees of blocks from before the attach: all of those, and no other.

use memleak_tests::{Memleak, Program, Report};

fn net_bytes(report: &Report, function: &str) -> i64 {
    report.heap().through(function).iter().map(|site| site["net_bytes"].as_i64().unwrap()).sum()
}

#[test]
fn the_cache_that_glibc_empties_as_a_thread_exits_holds_no_older_blocks() {
    let program = Program::new("thread_per_request.c");
    let programs = [program.clone(), program.flags(&["-static"])];
    programs.iter().for_each(|program| drop(program.build()));
    for program in programs {
        // The second is in the size class of the cache itself.
        for size in [200, 640] {
            let (mut target, mut memleak) = program.start_traced(&[]);
            target.ask(&format!("serve 100 {size}"));
            let report = memleak.finish();
            assert_eq!(net_bytes(&report, "leak"), 100 * size, "{report}");
        }
    }
}

#[test]
fn a_full_cache_on_musl_gains_nothing() {
    let program = Program::new("full_cache.c").musl();
    // With few spare bytes in the slot, with many, and in a mapping of its own.
    for (count, size) in [(2000, 27), (2000, 4000), (200, 70_000), (20, 300_000)] {
        let (mut target, put) = (program.start(), format!("put {count} {size}"));
        target.ask(&put);
        let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
        target.ask(&put);
        let report = memleak.finish();
        assert_eq!(report.heap().totals(), (count * size, count), "{report}");
        assert_eq!(net_bytes(&report, "put_entries"), 0, "{report}");
    }
}

mod host {
    use super::*;

    /// The verdict of `function`, once it has one.
    fn verdict(memleak: &mut Memleak, function: &str) -> String {
        let report = memleak.report_until("a verdict", |report| {
            report.heap().through(function).iter().any(|site| site["verdict"] != "undecided")
        });
        report.heap().through(function).only()["verdict"].as_str().unwrap().to_owned()
    }

    #[test]
    fn a_leak_on_a_thread_for_each_request_is_growing() {
        let (mut target, mut memleak) = Program::new("thread_per_request.c").start_traced(&[]);
        target.send("serve 1000000 200 10000");
        assert_eq!(verdict(&mut memleak, "leak"), "growing");
    }

    #[test]
    fn a_full_cache_on_musl_is_turnover() {
        let mut target = Program::new("full_cache.c").musl().start();
        target.ask("put 4096 4000");
        let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
        target.send("put 4096 4000 5000");
        assert_eq!(verdict(&mut memleak, "put_entries"), "turnover");
    }
}
