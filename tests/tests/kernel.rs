//! Kernel mode traces the whole machine, so these run only under `cargo xtask vm`.

use memleak_tests::{Memleak, Program, Report, Sites, Target, workspace};

fn start(flags: &[&str]) -> (Target, Memleak) {
    let target = Program::new("kernel_objects.c").start();
    assert!(workspace::in_guest(), "run this with `cargo xtask vm`");
    (target, Memleak::trace(flags))
}

/// The sites with a frame whose name contains `text`: kernels rename and clone their functions.
/// Left out are new slabs, and the refills of memleak's own maps, which interrupt any code.
fn under<'a>(report: &'a Report, text: &str) -> Sites<'a> {
    report.view("kernel").sites().filter(|site| {
        let has = |text: &str| site.names().iter().any(|name| name.contains(text));
        has(text) && !has("allocate_slab") && !has("irq_work")
    })
}

#[test]
fn slab_objects_and_pages_are_counted_until_they_are_freed() {
    let (mut target, mut memleak) = start(&["--kernel", "--exact"]);
    target.ask("eventfds 200");
    target.ask("pipe 10");
    let report = memleak.report();
    assert!(report["heap"].is_null());

    // memleak makes an eventfd or two itself.
    let ours = |count| (200..205).contains(&count);
    // An eventfd's context comes from kmalloc, and its file from a cache.
    let contexts = under(&report, "do_eventfd")
        .filter(|site| !site.names().iter().any(|name| name.contains("anon_inode")));
    assert!(contexts.iter().any(|site| ours(site.totals().1)), "{report}");
    let files = under(&report, "alloc_empty_file").through("do_eventfd");
    assert!(files.iter().any(|site| ours(site.totals().1)), "{report}");
    let pages = under(&report, "pipe_write");
    assert!(pages.iter().any(|site| site.totals().0 >= 10 * 4096), "{report}");

    target.ask("close");
    // Files are freed after a grace period. Grown tables may stay, but they are few.
    memleak.report_until("the objects freed", |report| {
        under(report, "do_eventfd").totals().1 < 50 && under(report, "pipe_write").totals().1 < 10
    });
}

#[test]
fn a_kernel_thread_is_refused_with_the_flag_that_covers_it() {
    Memleak::run(&["-p", "2"]).assert_refused("--kernel");
}

#[test]
fn percpu_memory_is_counted_until_it_is_freed() {
    let (mut target, mut memleak) = start(&["--kernel", "--percpu", "--exact"]);
    target.ask("bpf_maps 20");
    let report = memleak.report();
    assert!(under(&report, "array_map_alloc").totals().1 >= 20, "{report}");
    target.ask("close");
    memleak.report_until("the maps freed", |report| {
        under(report, "array_map_alloc").totals() == (0, 0)
    });
}
