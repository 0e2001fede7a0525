//! Real programs as the distribution ships them, without frame pointers, traced while they grow.

use std::ops::Range;

use memleak_tests::{Memleak, Nginx, Program, Redis, Report, Script, Site, Target};

/// Remembers every path that is asked for, and so grows like a leak.
const ENDLESS_FILE_CACHE: &str =
    "open_file_cache max=10000000 inactive=1d; open_file_cache_errors on;";

/// Whether the stack goes down to the C library's start-up code, by unwind data alone.
fn is_complete(site: Site) -> bool {
    let starts =
        site.names().iter().rev().take(2).any(|name| name.starts_with("__libc_start_main"));
    starts && !site.truncated() && site.frames().iter().all(|frame| frame["guessed"] == false)
}

#[track_caller]
fn assert_complete_stacks(report: &Report, at_least_bytes: u64) {
    let (bytes, _) = report.heap().totals();
    assert!(bytes >= at_least_bytes, "only {bytes} bytes were seen:\n{report}");
    let complete = report.heap().sites().filter(is_complete).bytes();
    let others = report.heap().sites().live().filter(|site| !is_complete(site));
    assert!(complete * 100 >= bytes * 99, "{complete} of {bytes} bytes are complete:\n{others}");
}

/// The path through `functions` holds most of what is outstanding.
#[track_caller]
fn assert_grown(report: &Report, functions: &[&str]) {
    let path = functions.iter().fold(report.heap().sites(), |sites, name| sites.through(name));
    let (bytes, total) = (path.bytes(), report.heap().totals().0);
    assert!(bytes * 2 > total, "{bytes} of {total} bytes are under {functions:?}:\n{report}");
}

fn request_missing_files(nginx: &Nginx, numbers: Range<u32>) {
    let statuses = nginx.get(numbers.map(|number| format!("/missing/{number}")));
    assert!(statuses.iter().all(|&status| status == 404), "{statuses:?}");
}

/// nginx keeps two blocks for each path: an entry and its name.
fn cached_paths(report: &Report) -> u64 {
    report.heap().through("ngx_open_cached_file").totals().1 / 2
}

fn trace_growth(mut target: Target, count: u32) -> Report {
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask(&format!("grow {count}"));
    let report = memleak.finish();
    target.finish();
    report
}

#[test]
fn an_nginx_worker_grows_in_its_file_cache() {
    let nginx = Nginx::start(1, ENDLESS_FILE_CACHE);
    let mut memleak = Memleak::attach(nginx.workers()[0], &["--exact"]);
    request_missing_files(&nginx, 0..2000);
    let report = memleak.finish();

    assert_complete_stacks(&report, 200_000);
    assert_eq!(cached_paths(&report), 2000, "{report}");
}

#[test]
fn nginx_is_followed_from_its_master_across_a_reload() {
    let nginx = Nginx::start(2, ENDLESS_FILE_CACHE);
    let mut memleak = Memleak::attach(nginx.pid(), &["--exact", "--follow"]);
    request_missing_files(&nginx, 0..500);
    let before = memleak.report();
    assert_eq!(cached_paths(&before), 500, "{before}");

    nginx.reload();
    let workers = nginx.workers();
    let reloaded = memleak.report_until("the new workers, and not the old", |report| {
        let running = report.running();
        running.len() == 3 && workers.iter().all(|pid| running.contains(pid))
    });
    // The harness asks the new workers for one page, before or after the probes reach them.
    assert!(cached_paths(&reloaded) <= 1, "the old workers' blocks still count:\n{reloaded}");
    request_missing_files(&nginx, 500..2500);
    let after = memleak.finish();
    assert_eq!(cached_paths(&after) - cached_paths(&reloaded), 2000, "{after}");
    assert_eq!(nginx.get(["/index.html"]), [200]);
}

#[test]
fn python_has_complete_stacks() {
    let report = trace_growth(Script::Python.start(), 500);
    assert_complete_stacks(&report, 1_000_000);
    assert_grown(&report, &["_PyEval_EvalFrameDefault", "Py_RunMain"]);
}

#[test]
fn perl_has_complete_stacks() {
    let report = trace_growth(Script::Perl.start(), 1000);
    assert_complete_stacks(&report, 1_000_000);
    assert_grown(&report, &["Perl_runops_standard", "perl_run"]);
}

#[test]
fn redis_grows_in_a_list_on_jemalloc() {
    let mut redis = Redis::start();
    assert!(redis.ask("INFO memory").contains("mem_allocator:jemalloc"));
    let mut memleak = Memleak::attach(redis.pid(), &["--exact"]);
    let push = format!("RPUSH queue {}", "x".repeat(1000));
    for _ in 0..2000 {
        redis.ask(&push);
    }
    let report = memleak.finish();

    assert_complete_stacks(&report, 2_000_000);
    assert_grown(&report, &["quicklistPushTail", "pushGenericCommand"]);
    assert_eq!(redis.ask("LLEN queue"), "2000");
}

#[test]
fn node_names_the_javascript_function_that_keeps_buffers() {
    let node = Script::Node.start();
    let perf_map = format!("/tmp/perf-{}.map", node.pid());
    let report = trace_growth(node, 500);
    std::fs::remove_file(perf_map).expect("node wrote a perf map");

    let names_it = |site: Site| site.names().iter().any(|name| name.contains("rememberUpload"));
    let kept = report.heap().sites().filter(names_it).bytes();
    assert!(kept >= 500 * 16384, "{kept} bytes are under it:\n{report}");
}

#[test]
fn a_rust_release_binary_leaks_on_static_jemalloc() {
    let release = ["-Copt-level=3", "-Cstrip=debuginfo"];
    let jemalloc = ["-Clink-arg=-l:libjemalloc_pic.a", "-Clink-arg=-lm"];
    let program = Program::new("registry.rs").flags(&release).flags(&jemalloc);
    let report = trace_growth(program.start(), 1000);

    assert_complete_stacks(&report, 1000 * 3000);
    let sessions = report.heap().through("registry::open_session");
    assert_eq!(sessions.totals(), (1000 * 3000, 1000), "{report}");
}
