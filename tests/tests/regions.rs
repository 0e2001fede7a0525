//! The mmap, brk and faults views, on a target whose every page is known.

use memleak_tests::{Memleak, Program, Report, Sites, Target, workspace};

fn page() -> i64 {
    rustix::param::page_size() as i64
}

/// regions.c, traced from [`Self::attach`] on.
struct Traced {
    target: Target,
    memleak: Option<Memleak>,
}

impl Traced {
    fn later() -> Self {
        Self { target: Program::new("regions.c").start(), memleak: None }
    }

    fn start(mode: &str) -> Self {
        let mut traced = Self::later();
        traced.attach(mode);
        traced
    }

    fn attach(&mut self, mode: &str) {
        self.memleak = Some(Memleak::attach(self.target.pid(), &["--mode", mode]));
    }

    /// Runs a command on `pages` pages at `address`.
    fn on(&mut self, command: &str, address: i64, pages: i64) -> i64 {
        self.target.ask(&format!("{command} {address} {pages}"))
    }

    fn run(&mut self, command: &str, pages: i64) -> i64 {
        self.on(command, 0, pages)
    }

    fn report(&mut self) -> Report {
        self.memleak.as_mut().expect("an attached memleak").report()
    }
}

fn sites<'a>(report: &'a Report, view: &str, function: &str, backing: &str) -> Sites<'a> {
    report.view(view).through(function).filter(|site| site["backing"] == backing)
}

/// A field of the anonymous sites through `function`, in pages.
fn pages(report: &Report, view: &str, function: &str, field: &str) -> i64 {
    sites(report, view, function, "anonymous").sum(field) as i64 / page()
}

#[test]
fn a_partial_munmap_is_right_to_the_page() {
    let mut traced = Traced::start("mmap");
    for (first, length, left) in [(0, 1, 9), (1, 9, 1), (4, 2, 8)] {
        let at = traced.run("map", 10);
        traced.on("unmap", at + first * page(), length);
        let report = traced.report();
        assert_eq!(report.view("mmap").totals(), ((left * page()) as u64, 1), "{report}");
        assert_eq!(
            report.view("mmap").through("map").live().only().names().last(),
            Some(&"_start")
        );
        assert_eq!(report["mmap"]["exact"], true);
        traced.on("unmap", at, 10);
    }
    assert_eq!(pages(&traced.report(), "mmap", "map", "allocated_bytes"), 30);
}

#[test]
fn overlaid_and_neighbouring_mappings_go_in_one_munmap() {
    let mut traced = Traced::start("mmap");
    let at = traced.run("reserve", 200);
    traced.on("overlay", at + 50 * page(), 100);
    let report = traced.report();
    assert_eq!(report.view("mmap").totals(), (200 * page() as u64, 2), "{report}");
    assert_eq!(pages(&report, "mmap", "overlay", "bytes"), 100, "{report}");
    traced.on("unmap", at, 200);
    assert_eq!(traced.report().view("mmap").totals(), (0, 0));

    traced.on("overlay", at, 5);
    traced.on("overlay", at + 5 * page(), 5);
    assert_eq!(traced.report().view("mmap").totals(), (10 * page() as u64, 2));
    traced.on("unmap", at, 10);
    assert_eq!(traced.report().view("mmap").totals(), (0, 0));
}

#[test]
fn a_moved_mapping_counts_once_and_its_pages_keep_their_toucher() {
    let mut traced = Traced::start("mmap,faults");
    let (to, from) = (traced.run("reserve", 30), traced.run("map", 10));
    traced.on("touch", from, 10);
    assert_eq!(traced.target.ask(&format!("remap {from} 10 30 {to}")), to);
    // The same code faults on the same addresses again, before memleak has heard of the first time.
    traced.on("overlay", from, 10);
    traced.on("touch", from, 10);
    let report = traced.report();
    assert_eq!(report.view("mmap").totals(), (40 * page() as u64, 2), "{report}");
    assert_eq!(pages(&report, "mmap", "remap", "bytes"), 30, "{report}");
    assert_eq!(pages(&report, "faults", "touch", "bytes"), 20, "{report}");
}

#[test]
fn a_mapping_from_before_the_attach_is_charged_only_its_growth() {
    let mut traced = Traced::later();
    let (buffer, cached) = (traced.run("map", 1000), traced.run("map", 64));
    traced.attach("mmap,brk");
    traced.target.ask(&format!("remap {buffer} 1000 1003"));
    traced.run("map_raw", 64);
    traced.on("unmap", cached, 64);
    let report = traced.report();
    let both = |site| ["bytes", "net_bytes"].map(|field| pages(&report, "mmap", site, field));
    assert_eq!([both("remap"), both("map_raw")], [[1003, 3], [64, 0]], "{report}");
    let growth = &report["memory"]["growth"];
    assert_eq!([&growth["mapped_bytes"], &growth["virtual_bytes"]], [3 * page(); 2]);
}

#[test]
fn a_raw_system_call_counts_and_a_failed_one_does_not() {
    let mut traced = Traced::start("mmap");
    let at = traced.run("map_raw", 7);
    assert_eq!(traced.run("map_badly", 100), -1);
    assert_eq!(traced.on("unmap", at + 1, 7), -1);
    let report = traced.report();
    assert_eq!(report.view("mmap").totals(), (7 * page() as u64, 1), "{report}");
    assert_eq!(pages(&report, "mmap", "map_raw", "bytes"), 7, "{report}");
}

#[test]
fn files_and_reservations_are_told_from_anonymous_memory() {
    let mut traced = Traced::start("mmap");
    traced.run("map", 3);
    traced.run("map_file", 5);
    let reserved = traced.run("reserve", 70);
    traced.on("commit", reserved, 20);
    let report = traced.report();
    for (function, backing, pages) in [
        ("map", "anonymous", 3),
        ("map_file", "file", 5),
        ("reserve", "reserved", 50),
        ("reserve", "anonymous", 20),
    ] {
        let bytes = sites(&report, "mmap", function, backing).bytes();
        assert_eq!(bytes as i64, pages * page(), "{function} {backing}\n{report}");
    }
}

#[test]
fn the_break_counts_by_its_net_expansion() {
    let mut traced = Traced::later();
    traced.run("move_break", 8);
    traced.attach("brk");
    let mut net_after = |moves: &[i64]| {
        moves.iter().for_each(|&pages| _ = traced.run("move_break", pages));
        let report = traced.report();
        let sites = report.view("brk").through("move_break");
        ["bytes", "net_bytes"].map(|field| sites.sum(field) as i64 / page())
    };
    assert_eq!(net_after(&[100, 20, -50]), [70, 70]);
    // No machine grants a petabyte.
    assert_eq!(net_after(&[(1 << 50) / page()]), [70, 70]);
    assert_eq!(net_after(&[-75, 7]), [7, 2]);
}

#[test]
fn touched_pages_count_until_they_are_given_back() {
    let mut traced = Traced::later();
    let at = traced.run("map", 2000);
    traced.attach("faults");
    traced.on("touch", at, 1000);
    traced.on("receive", at + 1000 * page(), 300);
    traced.on("look", at + 1300 * page(), 700);
    let report = traced.report();
    let resident = ["touch", "receive", "look"].map(|site| pages(&report, "faults", site, "bytes"));
    assert_eq!(resident, [1000, 300, 0], "{report}");
    assert!(
        report.has_note("need not be the code that leaks") && report["faults"]["exact"] == true
    );

    traced.on("discard", at, 100);
    traced.on("unmap", at + 900 * page(), 400);
    traced.on("retouch", at, 10);
    let report = traced.report();
    let resident =
        ["touch", "receive", "retouch"].map(|site| pages(&report, "faults", site, "bytes"));
    assert_eq!(resident, [800, 0, 10], "{report}");
    assert_eq!(pages(&report, "faults", "touch", "allocated_bytes"), 1000, "{report}");
}

#[test]
fn a_huge_page_counts_whole_and_the_huge_zero_page_not_at_all() {
    let huge = page() / 8;
    let mut traced = Traced::later();
    let at = (traced.run("map", 9 * huge) / (huge * page()) + 1) * huge * page();
    assert_eq!(
        traced.on("allow_huge", at, 8 * huge),
        0,
        "the kernel has no transparent huge pages"
    );
    traced.attach("faults");
    traced.target.ask(&format!("touch {} {} {huge}", at + 5 * page(), 4 * huge));
    traced.on("look", at + 4 * huge * page(), 4 * huge);
    let report = traced.report();
    // The kernel falls back on a small page when it finds no huge one.
    let process = procfs::process::Process::new(traced.target.pid() as i32).unwrap();
    let rollup = process.smaps_rollup().unwrap().memory_map_rollup;
    let granted = rollup.0[0].extension.map["AnonHugePages"] as i64 / (huge * page());
    assert!(granted > 0, "the kernel granted no huge page");
    assert_eq!(pages(&report, "faults", "touch", "bytes"), granted * (huge - 1) + 4, "{report}");
    assert_eq!(pages(&report, "faults", "look", "bytes"), 0, "{report}");
    assert!(sites(&report, "faults", "look", "file").bytes() < (huge * page()) as u64, "{report}");
}

#[test]
fn a_files_pages_are_counted_apart_until_they_are_copied() {
    let mut traced = Traced::later();
    let at = traced.run("map_file", 1024);
    traced.attach("faults");
    traced.on("look", at, 1024);
    let file_pages = |report: &Report| sites(report, "faults", "main", "file").totals().1;
    let read = file_pages(&traced.report());
    // The code that ran is a file's pages too.
    assert!((1024..1100).contains(&read), "{read} pages");
    traced.on("touch", at, 24);
    let report = traced.report();
    assert_eq!(pages(&report, "faults", "touch", "net_bytes"), 24, "{report}");
    assert_eq!(file_pages(&report), read - 24, "{report}");
}

#[test]
fn touching_older_pages_again_is_no_growth_but_copying_shared_ones_is() {
    let mut traced = Traced::later();
    let (shared, own) = (traced.run("map", 300), traced.run("map", 500));
    traced.on("touch", shared, 300);
    traced.run("fork_child", 0);
    traced.on("touch", own, 500);
    traced.attach("faults");
    traced.on("discard", own, 500);
    traced.on("retouch", own, 500);
    traced.on("touch", shared, 300);
    let report = traced.report();
    let both = |site| ["bytes", "net_bytes"].map(|field| pages(&report, "faults", site, field));
    assert_eq!([both("retouch"), both("touch")], [[500, 0], [300, 300]], "{report}");
}

#[test]
fn the_last_report_keeps_an_exited_targets_figures_and_says_what_was_not_checked() {
    let mut traced = Traced::start("mmap,faults");
    let at = traced.run("map", 100);
    traced.on("touch", at, 100);
    traced.on("unmap", at, 40);
    traced.target.finish();
    let report = traced.memleak.unwrap().last_report();
    let left = [pages(&report, "mmap", "map", "bytes"), pages(&report, "faults", "touch", "bytes")];
    assert_eq!(left, [60, 60], "{report}");
    assert!(report.has_note("could not be checked") && report["faults"]["exact"] == false);
}

#[test]
fn a_thinned_out_heap_is_retention_and_not_a_leak() {
    let size: i64 = if workspace::in_guest() { 16 << 20 } else { 1 << 30 };
    // The heap's own peak shows it, and so does the allocator's use of the break.
    for (size, mode) in [(size, "heap"), (16 << 20, "all")] {
        let mut target = Program::new("regions.c").start();
        let flags = ["--mode", mode, "--sample-bytes", "16K", "--max-overhead", "off"];
        let mut memleak = Memleak::attach(target.pid(), &flags);
        target.ask(&format!("fragment 0 {}", size / page()));
        let report = memleak.finish();
        let (growth, sentence) = (&report["memory"]["growth"], &report["memory"]["explanation"]);
        assert!(growth["anonymous_bytes"].as_i64().unwrap() > size * 9 / 10, "{growth}");
        assert!(growth["live_heap_bytes"].as_i64().unwrap() < size / 50, "{growth}");
        assert_eq!(growth["cause"], "retained", "{growth}\n{report}");
        assert!(sentence.as_str().unwrap().contains("not a leak"), "{sentence}");
    }
}

#[test]
fn a_mapping_that_is_not_touched_is_not_blamed_for_resident_growth() {
    let mut traced = Traced::later();
    let older = traced.run("map", 1000);
    traced.attach("mmap");
    let new = traced.run("map", 2000);
    traced.on("touch", new + 700 * page(), 30);
    traced.on("touch", older, 1000);
    let report = traced.report();
    assert_eq!(pages(&report, "mmap", "map", "resident_bytes"), 30, "{report}");
    let growth = &report["memory"]["growth"];
    assert!(growth["cause"] == "unexplained" && growth["direct_bytes"] == 30 * page(), "{growth}");
}
