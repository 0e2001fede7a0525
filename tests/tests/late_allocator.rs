//! Region views that nobody asked for last only while there is no allocator to probe.

use std::fs;

use memleak_tests::{Memleak, Program, eventually};

/// How many of the links that `pid` holds are on the kernel's functions, system calls or faults.
fn region_hooks(pid: u32) -> usize {
    const SIGNS: [&str; 3] = ["link_type:\ttracing", "tp_name:\tsys_e", "tp_name:\tpage_fault"];
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    infos.filter(|info| SIGNS.iter().any(|sign| info.contains(sign))).count()
}

/// The report's views after an exec of a program with an allocator, and the hooks that are left.
fn after_exec(flags: &[&str]) -> (bool, usize) {
    let leak = Program::new("leak.c").build();
    let mut target = Program::new("launcher.c").flags(&["-static", "-s"]).start();
    let mut memleak = Memleak::attach(target.pid(), &[&["--exact"], flags].concat());
    assert!(region_hooks(memleak.pid()) > 0 && memleak.report()["mmap"].is_object());
    target.send(&format!("exec {}", leak.display()));
    target.expect_ready();
    eventually("the heap view", || memleak.report()["heap"].is_object().then_some(()));
    target.ask("leak 10 100");
    let report = memleak.report();
    assert_eq!(report.heap().through("leak").totals(), (1000, 10), "{report}");
    let has_regions = ["mmap", "brk", "faults"].iter().any(|view| report[view].is_object());
    assert_eq!(report.has_note("An allocator turned up"), !has_regions, "{report}");
    (has_regions, region_hooks(memleak.pid()))
}

#[test]
fn unasked_hooks_go_when_an_exec_brings_an_allocator() {
    assert_eq!(after_exec(&[]), (false, 0));
    assert_eq!(after_exec(&["--syscall-hooks", "tracepoints"]), (false, 0));
}

#[test]
fn hooks_that_were_asked_for_stay() {
    assert!(matches!(after_exec(&["--mode", "all"]), (true, 1..)));
}
