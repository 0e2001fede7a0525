//! How mapping calls are hooked. That depends on how the kernel was booted and is set up, so these
//! run only under `cargo xtask vm`.

use std::fs;

use memleak_tests::{Memleak, Program, workspace};

const FTRACE: &str = "/proc/sys/kernel/ftrace_enabled";

/// Checks that each of the four calls is seen, and says whether the tracepoints were used for it.
fn traces_through_tracepoints(program: &Program, flags: &[&str]) -> bool {
    let page = rustix::param::page_size() as u64;
    let mut target = program.start();
    let mut memleak = Memleak::attach(target.pid(), &[&["--mode", "mmap,brk"], flags].concat());
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", memleak.pid())).unwrap();
    let mut infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let tracepoints = infos.any(|info| info.contains("tp_name:\tsys_e"));

    let (cut, moved) = (target.ask("map_raw 0 10"), target.ask("map 0 3"));
    target.ask(&format!("unmap {cut} 4"));
    target.ask(&format!("remap {moved} 3 20"));
    target.ask("map_badly 0 100");
    target.ask("move_break 0 9");
    let report = memleak.finish();
    let pages = |view, function| report.view(view).through(function).bytes() / page;
    assert_eq!([pages("mmap", "map_raw"), pages("mmap", "remap")], [6, 20], "{report}");
    assert_eq!(report.view("mmap").totals(), (26 * page, 2), "{report}");
    assert_eq!(pages("brk", "move_break"), 9, "{report}");
    tracepoints
}

/// One test, since the switch is the whole machine's.
#[test]
fn other_system_calls_are_left_alone_wherever_no_mapping_call_is_lost_by_it() {
    let program = Program::new("regions.c");
    program.build();
    assert!(workspace::in_guest(), "run this with `cargo xtask vm`");
    let traces_through_tracepoints = |flags| traces_through_tracepoints(&program, flags);
    if fs::read_to_string("/proc/cmdline").unwrap().contains("preempt=full") {
        assert!(traces_through_tracepoints(&[]));
        assert!(!traces_through_tracepoints(&["--syscall-hooks", "functions"]));
    } else {
        assert!(!traces_through_tracepoints(&[]));
        // The hooks then attach, and never run.
        fs::write(FTRACE, "0").unwrap();
        let fell_back = traces_through_tracepoints(&[]);
        fs::write(FTRACE, "1").unwrap();
        assert!(fell_back);
    }
}
