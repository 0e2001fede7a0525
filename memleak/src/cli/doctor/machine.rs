//! Tries what tracing needs of the kernel and of our privileges.

use memleak_common::stack::View;
use memleak_process::elf::ProbeOptions;
use rustix::thread::CapabilitySet as Caps;

use super::sheet::Sheet;
use crate::bpf::{LinkKind, Settings, features, hazards};
use crate::session::Tracer;

/// Capabilities that tracing can start without, and what is lost then.
const HELPFUL: [(Caps, &str); 4] = [
    (Caps::SYS_PTRACE, "other users' processes cannot be traced"),
    (
        Caps::CHECKPOINT_RESTORE.union(Caps::DAC_READ_SEARCH),
        "files that were replaced on disk cannot be probed",
    ),
    (Caps::SETUID.union(Caps::SETGID), "other users' debug files and perf maps cannot be read"),
    (Caps::SYS_ADMIN, "the faults view cannot tell huge pages from small ones"),
];

pub fn examine(sheet: &mut Sheet, settings: &Settings) {
    sheet.heading("This machine");
    let [major, minor, patch] = features::kernel_version();
    sheet.ok(format_args!("Linux {major}.{minor}.{patch}, {}", std::env::consts::ARCH));
    if let Err(error) = features::check_kernel() {
        sheet.fail(error);
        return sheet.detail(
            "without probes, memleak says what is growing and what holds it, but names no site",
        );
    }
    sheet.ok("privileges to load and attach eBPF programs");
    let held = features::held_capabilities();
    for (needed, loss) in HELPFUL.into_iter().filter(|&(needed, _)| !held.contains(needed)) {
        let names: Vec<_> =
            (needed - held).iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
        sheet.warn(loss, format_args!("run as root, or grant {}", names.join(" and ")));
    }
    if links(sheet, settings) {
        try_views(sheet, settings);
    }
}

/// False if uprobes cannot be used.
fn links(sheet: &mut Sheet, settings: &Settings) -> bool {
    match settings.link.or_else(features::best_link) {
        Some(LinkKind::Session) => sheet.ok("uprobes, through session links"),
        Some(LinkKind::Multi) => sheet.ok("uprobes, through multi links"),
        Some(LinkKind::Perf) if !features::held_capabilities().contains(Caps::SYS_ADMIN) => {
            sheet.fail(format_args!(
                "uprobes need CAP_SYS_ADMIN on this kernel; run: {}",
                features::with_sudo()
            ));
            return false;
        }
        Some(LinkKind::Perf) => sheet.warn(
            "uprobes only through perf events, which are slow to attach and to remove",
            "none is needed; Linux 6.6.35 and 6.10 have faster links",
        ),
        None => {
            sheet.fail("this kernel has no uprobes (CONFIG_UPROBE_EVENTS); try --mode faults");
            return false;
        }
    }
    if let Some(hazards::Hazard { harm, fixed_in }) = hazards::return_probe_hazard() {
        sheet.warn(
            format_args!("a return probe can {harm} here, so dearer probes are used"),
            format_args!("upgrade the kernel; {fixed_in} have the fix"),
        );
    }
    true
}

/// Loads the programs and attaches the hooks, for no process.
fn try_views(sheet: &mut Sheet, settings: &Settings) {
    let start = |views: &[View]| {
        let probe_options = ProbeOptions { prefix: None, pools: Vec::new(), return_probes: true };
        let settings =
            Settings { views: views.into(), probe_options, object: None, ..settings.clone() };
        Tracer::start(&settings, Vec::new()).map(|tracer| tracer.why_tracepoints())
    };
    let why_tracepoints = match start(&[View::Heap, View::Mmap, View::Brk, View::Faults]) {
        Ok(why) => {
            sheet.ok("the programs load, for the heap, mmap, brk and faults views");
            why
        }
        Err(error) => match start(&[View::Heap, View::Mmap, View::Brk]) {
            Ok(why) => {
                sheet.ok("the programs load, for the heap, mmap and brk views");
                sheet.warn("the faults view does not start", format_args!("{error:#}"));
                why
            }
            Err(error) => return sheet.fail(format_args!("{error:#}")),
        },
    };
    match why_tracepoints {
        None => sheet.ok("mapping calls, through hooks on the kernel's functions"),
        Some(reason) => {
            sheet.ok("mapping calls, through tracepoints that slow every system call a little");
            sheet.detail(reason);
        }
    }
}
