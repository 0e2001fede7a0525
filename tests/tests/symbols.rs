//! Debug information that is split up, mismatched or damaged gives the names that it can.

use std::ffi::OsStr;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, Report, Target};
use serde_json::json;

const SPLIT: &str = "objcopy --only-keep-debug $1 $1.debug; strip $1";
const LINK: &str = "objcopy --add-gnu-debuglink=$1.debug $1";

fn plugin() -> Program {
    Program::new("plugin.c").shared().flags(&["-fno-toplevel-reorder"])
}

fn report_of(plugin: &Program) -> Report {
    report_with(plugin, &[], &[])
}

/// Runs the target and memleak without the capabilities named for each.
fn report_with(plugin: &Program, target_lacks: &[&str], memleak_lacks: &[&str]) -> Report {
    let without = |capabilities: &[&str], program: &OsStr| {
        let mut command = Command::new("setpriv");
        if !capabilities.is_empty() {
            command.arg(format!("--bounding-set=-{}", capabilities.join(",-")));
        }
        command.arg("--").arg(program);
        command
    };
    let host = Program::new("plugin_host.c").build();
    let mut target = Target::start(&mut without(target_lacks, host.as_os_str()));
    target.ask(&format!("load {}", plugin.build().display()));
    let mut command = without(memleak_lacks, Memleak::command().get_program());
    command.args(["-p", &target.pid().to_string(), "--exact", "--format", "json", "1h"]);
    let mut memleak = Memleak::start(&mut command);
    target.ask("call");
    memleak.report()
}

/// The plugin's static function, and whether it has a line.
#[track_caller]
fn innermost(report: &Report) -> (&str, bool) {
    let site = report.heap().through("plugin_leak").only();
    (site.names()[0], site.frames()[0]["line"].is_u64())
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_found() {
    let shared = "cp $1.debug twin.debug; dwz -m common.debug -M common.debug $1.debug twin.debug
                  readelf -S $1.debug 2>&1 | grep -q gnu_debugalt";
    let public = plugin().then(SPLIT).then(shared).then(LINK);
    for plugin in [public.clone(), public.then("chmod go= $1 *.debug")] {
        let report = report_of(&plugin);
        assert_eq!(innermost(&report), ("private_leak", true), "{report}");
        assert!(!report.has_note("lack"), "{report}");
    }
}

#[test]
fn without_a_build_id_a_debug_file_must_have_the_right_checksum() {
    let linked = plugin().flags(&["-Wl,--build-id=none"]).then(SPLIT).then(LINK);
    assert_eq!(innermost(&report_of(&linked)), ("private_leak", true));
    assert_eq!(innermost(&report_of(&linked.then("echo >> $1.debug"))), ("?", false));
}

#[test]
fn a_fifo_in_place_of_a_debug_file_is_passed_over() {
    let fifo = "rm $1.debug; mkfifo $1.debug";
    let report = report_of(&plugin().then(SPLIT).then(LINK).then(fifo));
    assert_eq!(innermost(&report), ("?", false), "{report}");

    // With debug information of its own, the file goes to blazesym, link and all.
    let report = report_of(&plugin().then("cp $1 $1.debug").then(LINK).then(fifo));
    assert_eq!(innermost(&report), ("private_leak", true), "{report}");
}

#[test]
fn a_section_that_claims_to_inflate_to_terabytes_costs_only_the_lines() {
    // The size is the second word of the section's compression header.
    let inflate = r"objcopy --compress-debug-sections=zlib $1
        at=$(objdump -h $1 | awk '/ .debug_info /{print $6}')
        printf '\1' | dd of=$1 bs=1 seek=$((0x$at + 13)) conv=notrunc 2>/dev/null";
    let report = report_of(&plugin().then(inflate));
    assert_eq!(innermost(&report), ("private_leak", false), "{report}");
    assert!(report.has_note("libplugin.so lack lines"), "{report}");
}

#[test]
fn a_symbol_without_a_size_lends_its_name_to_nothing() {
    let report = report_of(&plugin().then("strip --keep-symbol=frame_dummy $1"));
    assert_eq!(innermost(&report), ("?", false), "{report}");

    let mini = "strip --keep-symbol=frame_dummy $1.debug; xz $1.debug
                objcopy --add-section .gnu_debugdata=$1.debug.xz $1";
    assert_eq!(innermost(&report_of(&plugin().then(SPLIT).then(mini))), ("?", false));
}

#[test]
fn a_function_with_a_cold_part_has_lines_and_inlined_calls() {
    let program = Program::new("cold_part.c")
        .flags(&["-freorder-blocks-and-partition"])
        .then("nm $1 | grep -q leak.cold");
    let (mut target, mut memleak) = program.start_traced(&[]);
    target.ask("leak");
    let report = memleak.report();
    let site = report.heap().through("leak").only();
    assert_eq!(site.names()[..2], ["checked", "leak"]);
    assert!(site.frames()[..2].iter().all(|frame| frame["line"].is_u64()), "{report}");
}

#[test]
fn a_debug_file_that_the_target_cannot_read_gives_no_names() {
    let secret = plugin().then(SPLIT).then(LINK).then("chmod 0 $1.debug");
    assert_eq!(innermost(&report_of(&secret)), ("private_leak", true));
    let report = report_with(&secret, &["dac_override", "dac_read_search"], &[]);
    assert_eq!(innermost(&report), ("?", false));
}

#[test]
fn without_chroot_a_files_links_are_still_not_followed() {
    let linked = plugin().then("cp $1 $1.debug").then(LINK).then("rm $1.debug; mkfifo $1.debug");
    assert_eq!(innermost(&report_with(&linked, &[], &["sys_chroot"])), ("private_leak", true));
}

#[test]
fn files_that_only_their_owner_can_read_give_names() {
    let private = plugin().then("chmod go= $1");
    for lacking in [&[][..], &["sys_chroot"], &["kill"], &["setuid"]] {
        assert_eq!(innermost(&report_with(&private, &[], lacking)), ("private_leak", true));
    }
}

/// The child is too short-lived to catch under memleak, so the test is its parent.
#[test]
fn the_child_that_reads_symbols_has_no_privileges() {
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let address = kallsyms.lines().find_map(|line| line.strip_suffix(" T schedule")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap();
    let files = json!({"confined": true, "tables": ["/3"], "dwarf": "/3", "offsets": [0]});
    for (request, answer) in [
        (json!({"Files": files}), r#"{"Ok":"#),
        (json!({"Kernel": {"addresses": [address]}}), "schedule"),
    ] {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" symbolize 3<"$1""#]);
        let mut child =
            Process::spawn(command.arg(Memleak::command().get_program()).arg(plugin().build()));
        child.send(&json!([1 << 30, request]).to_string());
        child.close_stdin();
        let ended = child.wait();
        assert!(ended.stdout.contains(answer), "{ended:?}");
        // It has not been reaped, so its last credentials still show.
        let status = procfs::process::Process::new(child.pid() as i32).unwrap().status().unwrap();
        assert_eq!((status.capeff, status.capprm, status.nonewprivs), (0, 0, Some(1)));
        assert_eq!([status.ruid, status.euid, status.suid, status.egid], [65534; 4]);
        assert!(status.groups.is_empty());
    }
}
