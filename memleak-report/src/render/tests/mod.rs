//! Every format, from one snapshot that has a little of everything.

mod odd;
mod top;

use serde_json::Value;

use super::{Format, Options, Sort, Weight};
use crate::model::{Exit, Frame, Kind, Site, Snapshot, ViewKind, Young};

const SERVICE: &str = include_str!("service.json");

fn service() -> Snapshot {
    let mut snapshot = serde_json::from_str(SERVICE).unwrap();
    crate::analysis::assess(&mut snapshot, 0.0);
    snapshot
}

fn sites(snapshot: &mut Snapshot) -> &mut Vec<Site> {
    &mut snapshot.heap.as_mut().unwrap().sites
}

fn render(snapshot: &Snapshot, format: Format, options: Options) -> String {
    String::from_utf8(super::render(snapshot, format, &options).unwrap()).unwrap()
}

/// The bytes on the heap sites' first lines, and the whole text.
fn listed(snapshot: &Snapshot, options: Options) -> (Vec<u64>, String) {
    let text = render(snapshot, Format::Text, Options { view: Some(ViewKind::Heap), ..options });
    let bytes =
        text.lines().filter_map(|line| line.split_once(" bytes in ")?.0.trim().parse().ok());
    (bytes.collect(), text)
}

#[test]
fn text_says_all_that_is_known() {
    let snapshot = service();
    let text = render(&snapshot, Format::Text, Options { sizes: true, ..Options::default() });
    let local = snapshot.window.end().to_zoned_datetime(jiff::tz::TimeZone::system());
    insta::assert_snapshot!(text.replace(&local.strftime("%H:%M:%S").to_string(), "HH:MM:SS"));
}

#[test]
fn text_is_ordered_and_cut_as_asked() {
    let bytes = |options| listed(&service(), options).0;
    let plain = Options::default();
    assert_eq!(bytes(plain), [86_500, 8_388_608, 64]);
    assert_eq!(bytes(Options { sort: Some(Sort::Size), ..plain }), [8_388_608, 86_500, 64]);
    let allocated = Options { weight: Weight::AllocatedCount, ..plain };
    assert_eq!(bytes(allocated), [16_993_436, 81_920_000, 86_500, 64]);
    let (_, text) = listed(&service(), Options { top: Some(1), ..plain });
    assert!(text.contains("Top 1 stacks") && text.contains("2 more sites with 8.0 MiB"), "{text}");
}

#[test]
fn young_blocks_are_hidden_and_accounted_for() {
    let mut snapshot = service();
    sites(&mut snapshot)[0].young = Young { bytes: 500, count: 3 };
    sites(&mut snapshot)[2].young = Young { bytes: 64, count: 2 };
    let (bytes, text) = listed(&snapshot, Options::default());
    assert_eq!(bytes, [86_000, 8_388_608]);
    assert!(text.contains("564 B in 5 young allocations"), "{text}");
    let combined = Options { combined_only: true, ..Options::default() };
    assert_eq!(listed(&snapshot, combined).0, [86_500, 8_388_608, 64]);
}

#[test]
fn after_an_exit_an_emptied_site_shows_its_peak() {
    let mut snapshot = service();
    snapshot.target.processes[0].exit = Some(Exit { code: Some(0), ..Exit::default() });
    let (bytes, text) = listed(&snapshot, Options::default());
    assert_eq!(bytes.last(), Some(&0));
    assert!(text.contains("peak 879 KiB") && text.contains("exited with status 0"), "{text}");
}

#[test]
fn plumbing_is_folded_at_both_ends_only() {
    let telling = |stack: &str| {
        let frame = |name: &str| Frame { function: Some(name.into()), ..Frame::default() };
        let snapshot = Snapshot { frames: stack.split(" | ").map(frame).collect(), ..service() };
        let site = Site { stack: (0..snapshot.frames.len()).collect(), ..Site::default() };
        let stacks = super::stack::Stacks::new(&snapshot);
        stacks.telling(&site).iter().map(|&i| stacks.name(i)).collect::<Vec<_>>().join(" | ")
    };
    let rust = "<std::alloc::System as core::alloc::global::GlobalAlloc>::alloc | __rustc::__rdl_alloc \
                | alloc::raw_vec::finish_grow | app::main | core::ops::function::FnOnce::call_once \
                | std::sys::backtrace::__rust_begin_short_backtrace | main | _start";
    assert_eq!(telling(rust), "app::main");
    let cpp = "operator new[] | std::__1::allocator<int>::allocate | grow | operator new | work \
               | execute_native_thread_routine | start_thread | __clone3";
    assert_eq!(telling(cpp), "grow | operator new | work");
    let map = "hashbrown::raw::RawTable::reserve | std::collections::HashMap::insert | remember";
    assert_eq!(telling(map), "std::collections::HashMap::insert | remember");
    assert_eq!(telling("malloc | std::locale::init | _start"), "std::locale::init");
    assert_eq!(telling("malloc_wrapper | main"), "malloc_wrapper | main");
    assert_eq!(telling("operator new | _start"), "operator new | _start");
}

#[test]
fn a_site_goes_by_the_programs_own_frame() {
    let mut snapshot = service();
    snapshot.frames[1].function = Some("std::list<int>::push_back".into());
    let site = sites(&mut snapshot).remove(0);
    assert_eq!(super::Stacks::new(&snapshot).headline(&site), "open_session");
    snapshot.frames[2].function = None;
    assert_eq!(super::Stacks::new(&snapshot).headline(&site), "main");
    snapshot.frames[2].module = None;
    assert_eq!(super::Stacks::new(&snapshot).headline(&site), "0x20");
}

#[test]
fn json_reads_back_and_keeps_its_totals_when_cut() {
    let whole = render(&service(), Format::Json, Options::default());
    assert_eq!(whole.lines().count(), 1);
    assert_eq!(serde_json::from_str::<Snapshot>(&whole).unwrap(), service());

    let options = Options { top: Some(1), sort: Some(Sort::Size), ..Options::default() };
    let cut: Value = serde_json::from_str(&render(&service(), Format::Json, options)).unwrap();
    assert_eq!(
        (&cut["heap"]["bytes"], &cut["heap"]["sites_omitted"]),
        (&8_475_172.into(), &3.into())
    );
    let innermost = cut["heap"]["sites"][0]["stack"][0].as_u64().unwrap();
    assert_eq!(cut["frames"][innermost as usize]["function"], "cache_put");
    assert!(!cut.to_string().contains("open_session\""));
}

#[test]
fn folded_stacks_keep_every_frame_and_a_diff_has_both_weights() {
    let mut snapshot = service();
    let leak = "_start;__libc_start_main;libc.so.6+0x27249;main;open_session;Session::Session;operator new";
    assert_eq!(
        render(&snapshot, Format::Folded, Options { weight: Weight::Count, ..Options::default() }),
        format!("[no stack recorded] 2\n[truncated];api+0x60;cache_put 2048\n{leak} 500\n")
    );
    snapshot.kind = Kind::Diff;
    sites(&mut snapshot)[3].delta_bytes = Some(-70);
    let diff = render(&snapshot, Format::Folded, Options::default());
    assert!(diff.ends_with(&format!(";main 70 0\n{leak} 77850 86500\n")), "{diff}");
    let svg = render(&snapshot, Format::Flamegraph, Options::default());
    assert!(svg.contains("rgb(255,100,100)") && svg.contains("gone (-70 B)"));
}

#[test]
fn a_frame_is_drawn_once_though_a_longer_name_sorts_among_its_stacks() {
    let mut snapshot = service();
    snapshot.frames[7].function = Some("main::helper".into());
    sites(&mut snapshot)[1] = Site { stack: vec![7], bytes: 1, ..Site::default() };
    sites(&mut snapshot)[3].bytes = 500;
    let svg = render(&snapshot, Format::Flamegraph, Options::default());
    assert!(svg.contains("<title>main (87,000 bytes"));
}

#[test]
fn metrics_have_a_bounded_number_of_sites_that_add_up() {
    let mut snapshot = service();
    let site = |n: u64| {
        let key = crate::model::SiteHash(n / 2);
        Site { key, stack: vec![7], bytes: 10, count: 1, ..Site::default() }
    };
    *sites(&mut snapshot) = (0..1000).map(site).collect();
    let metrics = render(&snapshot, Format::Prometheus, Options::default());
    let prefix = r#"memleak_site_outstanding_bytes{target="api",view="heap""#;
    let values = metrics.lines().filter(|line| line.starts_with(prefix));
    let values: Vec<f64> =
        values.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!((values.len(), values[0], values.iter().sum()), (21, 20.0, 10_000.0));
}
