//! The flags and the lines that users of bcc's memleak know.

use memleak_tests::{Memleak, Program, Report, Signal};

/// The last text report after the commands, and the lines of it that count a site.
fn text_after(commands: &[&str], flags: &[&str]) -> (String, Vec<String>) {
    let mut target = Program::new("accounting.c").flags(&["-fno-builtin"]).start();
    let pid = target.pid().to_string();
    let mut memleak =
        Memleak::start(Memleak::command().args(["-p", &pid, "--exact", "1h"]).args(flags));
    for command in commands {
        target.ask(command);
    }
    memleak.signal(Signal::INT);
    let text = memleak.wait().stdout;
    let sites = text.lines().filter_map(|line| line.split_once(" allocations from stack"));
    let sites = sites.map(|(counts, _)| counts.trim().to_owned()).collect();
    (text, sites)
}

fn json_after(commands: &[&str], flags: &[&str]) -> Report {
    let mut target = Program::new("leak.c").start();
    let mut memleak = Memleak::attach(target.pid(), flags);
    for command in commands {
        target.ask(command);
    }
    memleak.finish()
}

const TWO_SITES: &[&str] = &["leak 10 100", "hold 5000"];

#[test]
fn text_has_the_header_and_the_site_lines_without_colour() {
    let (text, sites) = text_after(TWO_SITES, &["-o", "0", "--sort", "size"]);
    let header = text.lines().find(|line| line.starts_with('[')).expect(&text);
    let shape: String = header.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    assert!(shape.starts_with("[00:00:00] Top 0"), "{header}");
    assert!(header.ends_with(" stacks with outstanding allocations:"), "{header}");
    assert_eq!(sites, ["5000 bytes in 1", "1000 bytes in 10"], "{text}");
    assert!(text.contains("accounting.c:") && !text.contains('\x1b'), "{text}");
}

#[test]
fn top_and_sort_choose_the_sites() {
    let (text, sites) = text_after(TWO_SITES, &["-o", "0", "-T", "1", "--sort", "count"]);
    assert_eq!(sites, ["1000 bytes in 10"], "{text}");
}

#[test]
fn older_hides_young_blocks_from_text_alone() {
    let (text, sites) = text_after(TWO_SITES, &["-o", "3600000"]);
    assert!(sites.is_empty(), "{text}");
    let report = json_after(&["leak 10 100"], &["--exact", "-o", "3600000"]);
    assert_eq!(report.heap().through("leak").totals(), (1000, 10));
}

#[test]
fn older_hides_nothing_once_the_target_has_exited() {
    let mut target = Program::new("leak.c").start();
    let arguments = ["-p", &target.pid().to_string(), "--exact", "-o", "3600000", "1h"];
    let mut memleak = Memleak::start(Memleak::command().args(arguments));
    target.ask("leak 10 100");
    target.finish();
    let text = memleak.wait().stdout;
    assert!(text.contains("1000 bytes in 10 allocations from stack"), "{text}");
}

#[test]
fn size_limits_are_inclusive() {
    let commands = ["leak 1 99", "leak 2 100", "leak 3 200", "leak 4 201"];
    let report = json_after(&commands, &["--exact", "-z", "100", "-Z", "200"]);
    assert_eq!(report.heap().totals(), (800, 5), "{report}");
}

#[test]
fn show_allocs_lists_each_block() {
    let report = json_after(&["leak 3 100", "churn 5 40"], &["--exact", "-a"]);
    let site = report.heap().sites().live().only();
    let sizes: Vec<_> =
        site["blocks"].as_array().expect("blocks").iter().map(|block| &block["size"]).collect();
    assert_eq!(sizes, [100; 3]);
}

#[test]
fn trace_streams_each_call() {
    let mut target = Program::new("leak.c").start();
    let arguments = ["-p", &target.pid().to_string(), "--exact", "-t", "1h"];
    let mut memleak = Memleak::start(Memleak::command().args(arguments));
    target.ask("churn 3 4321");
    target.finish();
    let text = memleak.wait().stdout;
    let calls =
        |kind| text.lines().filter(|line| line.contains(kind) && line.contains("4321")).count();
    assert_eq!((calls("alloc"), calls("free")), (3, 3), "{text}");
}

#[test]
fn a_sample_rate_gives_an_estimate() {
    let report = json_after(&["leak 20000 100"], &["-s", "10", "--max-overhead", "off"]);
    assert_eq!(report.heap()["exact"], false);
    // Over nine standard deviations each way.
    assert!((1_600_000..2_400_000).contains(&report.heap().totals().0), "{report}");
}

#[test]
fn a_sample_rate_of_one_sees_every_call_whatever_it_costs() {
    let report = json_after(&["churn 100000 40", "leak 10 100"], &["-s", "1"]);
    let heap = report.heap();
    assert!(heap["exact"] == true && heap["cost"]["budget"].is_null(), "{report}");
    assert_eq!((heap.totals(), heap["allocated_count"].as_u64()), ((1000, 10), Some(100_010)));
}

#[test]
fn bccs_names_for_the_stack_limits_set_them() {
    let flags = ["--exact", "--stack-storage-size", "10240", "--perf-max-stack-depth", "1"];
    let report = json_after(&["leak 10 100"], &flags);
    let site = report.heap().through("leak").only();
    assert!(site.names() == ["leak"] && site.truncated(), "{site}");
}

#[test]
fn flags_that_have_become_unnecessary_are_accepted() {
    let report = json_after(&["leak 10 100"], &["--exact", "-C", "-F"]);
    assert_eq!(report.heap().totals(), (1000, 10));
}

#[test]
fn obj_limits_the_probes_to_one_file() {
    let program = Program::new("two_allocators.rs");
    let (mut target, mut memleak) = program.start_traced(&["-O", "c"]);
    target.ask("leak");
    assert_eq!(memleak.finish().heap().totals(), (500, 1));

    let (mut target, mut memleak) = program.start_traced(&["-O", "libmimalloc.so.2"]);
    target.ask("leak");
    assert_eq!(memleak.finish().heap().totals(), (3000, 1));
}

#[test]
fn a_prefix_or_a_pool_names_the_programs_own_allocator() {
    let program = Program::new("own_allocator.c").flags(&["-DPREFIX=own_"]);
    for (flags, expected) in
        [(["-S", "own_"], (1000, 10)), (["--pool", "alloc=pool_take:2,free=pool_give:2"], (210, 7))]
    {
        let (mut target, mut memleak) = program.start_traced(&flags);
        for command in ["leak 10 100", "churn 5 40", "pool 7 30"] {
            target.ask(command);
        }
        let report = memleak.finish();
        assert_eq!(report.heap().totals(), expected, "{flags:?}\n{report}");
    }
}
