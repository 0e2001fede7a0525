use super::*;
use crate::analysis::FootprintHistory;
use crate::model::{
    Backing, Census, Cost, Exit, FindingCause, Group, Limit, LimitOwner, Method, Pattern, Process,
    Runtime, SiteHash, Timeline, Usage, Window,
};

const FREE: u64 = 1 << 30;

/// A minute's exact trace of a target whose footprint had gained this much at each time.
fn trace(gained: impl Fn(f64) -> f64) -> Snapshot {
    let mut history = FootprintHistory::of_ticks();
    (1..=60).for_each(|second| history.push(second.into(), gained(second.into())));
    let start = Usage { anonymous_bytes: 50 << 20, ..Usage::default() };
    let memory = Memory {
        start,
        end: Usage { anonymous_bytes: start.anonymous_bytes + gained(60.0) as u64, ..start },
        limit: Some(Limit { of: LimitOwner::Cgroup, bytes: 2 * FREE, free_bytes: FREE }),
        footprint: Some(history.judge()),
        ..Memory::default()
    };
    Snapshot {
        window: Window { seconds: 60.0, ..Window::default() },
        heap: Some(View { exact: true, ..View::default() }),
        memory: Some(memory),
        ..Snapshot::default()
    }
}

fn site(pattern: Pattern, rate: f64, size: u64) -> Site {
    let bytes = rate as u64 * 60;
    let mut judgement = Judgement { net_bytes: Some(bytes as i64), ..Judgement::default() };
    judgement.set_pattern(pattern, String::new());
    judgement.set_rate(Some([rate; 3]));
    Site { bytes, count: bytes / size, judgement, ..Site::default() }
}

fn with(mut snapshot: Snapshot, kind: ViewKind, site: Site) -> Snapshot {
    let view = snapshot.view_mut(kind).get_or_insert(View { exact: true, ..View::default() });
    view.sites.push(site);
    snapshot
}

fn assessed(mut snapshot: Snapshot, min_rate: f64) -> Assessment {
    assess(&mut snapshot, min_rate);
    snapshot.assessment.unwrap()
}

#[test]
fn memory_that_climbs_in_no_site_is_a_finding() {
    let found = assessed(trace(|seconds| seconds * 65_536.0), 0.0);
    assert!(found.is_finding() && found.evidence.contains("no site explains it"), "{found:?}");
    assert_eq!((found.bytes_per_second, found.seconds_to_limit), (Some(65_536.0), Some(16_384.0)));
}

#[test]
fn the_first_megabytes_of_a_jit_compiler_are_undecided() {
    let verdict = |rate: f64| {
        let mut snapshot = trace(|seconds| seconds * rate);
        snapshot.memory.as_mut().unwrap().runtime = Some(Runtime::Jvm);
        assessed(snapshot, 0.0)
    };
    assert!(!verdict(65_536.0).is_finding() && verdict(65_536.0).evidence.contains("JIT"));
    assert!(verdict(200_000.0).is_finding());
}

#[test]
fn anonymous_mappings_that_grow_are_the_heap_of_a_runtime_that_is_not_counted() {
    let finding = |runtime| {
        let mut snapshot = trace(|seconds| seconds * 65_536.0);
        snapshot.memory.as_mut().unwrap().runtime = runtime;
        let group = Group {
            heap: "mappings".into(),
            type_name: Some("anonymous mappings".into()),
            judgement: site(Pattern::Climbing, 65_536.0, 4096).judgement,
            ..Group::default()
        };
        snapshot.census = Some(Census { groups: vec![group], ..Census::default() });
        assessed(snapshot, 0.0).findings.remove(0)
    };
    assert_eq!(finding(None).cause, FindingCause::Mappings);
    let java = finding(Some(Runtime::Jvm));
    assert_eq!(java.cause, FindingCause::Runtime);
    assert!(
        java.next.contains("the JVM's own heap, use `jcmd PID GC.class_histogram`"),
        "{java:?}"
    );
}

#[test]
fn blocks_of_one_size_are_one_finding_though_some_look_like_text() {
    let findings = |name: &str| {
        let group = |key, type_name| Group {
            key: SiteHash(key),
            heap: "glibc".into(),
            size: Some(4096),
            type_name,
            judgement: site(Pattern::Climbing, 32_768.0, 4096).judgement,
            ..Group::default()
        };
        let groups = vec![group(1, None), group(2, Some(name.into()))];
        let census = Some(Census { groups, ..Census::default() });
        assessed(Snapshot { census, ..trace(|seconds| seconds * 65_536.0) }, 0.0).findings.len()
    };
    assert_eq!((findings("text"), findings("Session")), (1, 2));
}

#[test]
fn a_warm_up_and_a_few_new_pages_are_not() {
    let verdict = |gained: fn(f64) -> f64| assessed(trace(gained), 0.0).verdict;
    assert_eq!(verdict(|seconds| seconds.min(10.0) * 1e6), TargetVerdict::Clear);
    assert_eq!(verdict(|seconds| 1e8 * (1.0 - (-seconds / 20.0).exp())), TargetVerdict::Undecided);
    assert_eq!(verdict(|seconds| seconds.floor() * 4096.0), TargetVerdict::Undecided);
}

/// The promise of `clear`, on footprints that swing by anything from nothing to megabytes.
#[test]
fn a_leak_faster_than_the_smallest_that_is_stated_is_never_clear() {
    let mut clear = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let swing = 4096.0 * (2f64.powf(rng.f64() * 10.0) - 1.0).floor();
        let noise: Vec<f64> = (0..=60).map(|_| swing * rng.f64()).collect();
        let leaking = |rate: f64| assessed(trace(|at| noise[at as usize] + at * rate), 0.0);
        let Some(smallest) = leaking(0.0).smallest_leak_per_second else { continue };
        assert_ne!(leaking(smallest).verdict, TargetVerdict::Clear, "seed {seed}");
        clear += 1;
    }
    assert!(clear > 250, "{clear} were clear");
}

#[test]
fn level_memory_is_not_enough_when_few_calls_were_seen() {
    let mut snapshot = trace(|_| 0.0);
    let cost = Cost { overhead: 0.02, budget: Some(0.03), every_call_overhead: Some(0.14) };
    let bursts = View { method: Method::Bursts, coverage: 0.005, ..View::default() };
    snapshot.heap = Some(View { cost: Some(cost), ..bursts });
    let found = assessed(snapshot, 0.0);
    assert_eq!((found.verdict, found.smallest_leak_per_second), (TargetVerdict::Undecided, None));
    assert!(found.evidence.contains("0.50% of calls") && found.evidence.contains("about 14%"));
}

#[test]
fn an_undecided_site_keeps_the_target_from_being_clear() {
    let snapshot = with(trace(|_| 0.0), ViewKind::Heap, site(Pattern::Steps, 10.0, 200));
    assert_eq!(assessed(snapshot, 0.0).verdict, TargetVerdict::Undecided);
}

#[test]
fn known_growth_is_quiet_only_as_far_as_it_goes() {
    let finding = |footprint: f64, min_rate: f64| {
        let mut known = site(Pattern::Climbing, 50_000.0, 100);
        known.judgement.ignored = true;
        let snapshot = with(trace(|seconds| seconds * footprint), ViewKind::Heap, known);
        let found = assessed(snapshot, min_rate);
        assert_eq!(found.verdict, TargetVerdict::Growing);
        found.is_finding()
    };
    assert_eq!(
        [finding(56_000.0, 0.0), finding(2e5, 0.0), finding(2e5, 1.5e5)],
        [false, true, false]
    );
}

#[test]
fn only_resident_memory_of_a_running_target_leads_to_the_limit() {
    let stacks =
        Site { backing: Some(Backing::Anonymous), ..site(Pattern::Climbing, 8e7, 8 << 20) };
    let mut snapshot = with(trace(|seconds| seconds * 65_536.0), ViewKind::Mmap, stacks.clone());
    assess(&mut snapshot, 0.0);
    assert_eq!(snapshot.mmap.as_ref().unwrap().sites[0].judgement.seconds_to_limit, Some(16_384.0));
    assert_eq!(assessed(snapshot.clone(), 0.0).seconds_to_limit, Some(16_384.0));

    snapshot.target.processes = vec![Process { exit: Some(Exit::default()), ..Process::default() }];
    let untouched = with(trace(|_| 0.0), ViewKind::Mmap, stacks);
    for found in [snapshot, untouched].map(|snapshot| assessed(snapshot, 0.0)) {
        assert_eq!((found.verdict, found.seconds_to_limit), (TargetVerdict::Growing, None));
    }
}

#[test]
fn a_snapshot_without_a_footprint_is_judged_by_its_resident_memory_less_files() {
    let verdict = |anonymous: u64, file: u64| {
        let mut snapshot = trace(|seconds| seconds * anonymous as f64);
        let memory = snapshot.memory.as_mut().unwrap();
        (memory.footprint, memory.end.file_bytes) = (None, 60 * file);
        snapshot.heap.as_mut().unwrap().timeline = Some(Timeline {
            seconds: (0..=60).map(f64::from).collect(),
            bytes: vec![Some(0); 61],
            resident_bytes: (0..=60).map(|at| Some((50 << 20) + at * (anonymous + file))).collect(),
        });
        assessed(snapshot, 0.0).verdict
    };
    assert_eq!(
        [verdict(1 << 20, 0), verdict(0, 1 << 20)],
        [TargetVerdict::Growing, TargetVerdict::Clear]
    );
}
