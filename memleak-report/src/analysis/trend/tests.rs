use jiff::SignedDuration;

use super::*;
use crate::model::{
    Exit, FORMAT, FindingCause, Frame, Judgement, LoggedKill, Pattern, Process, SiteHash, Target,
    Usage, VERSION,
};

fn time(seconds: f64) -> Timestamp {
    "2026-12-25T04:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs_f64(seconds)
}

/// A run of its own on one process, from `start` seconds on.
pub fn recording(start: f64, seconds: f64, sites: Vec<Site>) -> Snapshot {
    let process = Process { pid: 100, started: time(-1000.0), ..Process::default() };
    Snapshot {
        format: FORMAT.into(),
        version: VERSION,
        run_id: start.to_string(),
        window: Window { start: time(start), seconds },
        target: Target { name: "api".into(), processes: vec![process] },
        heap: Some(View { exact: true, sites, ..View::default() }),
        ..Snapshot::default()
    }
}

fn trends(snapshots: &[Snapshot], since: Option<Timestamp>) -> Vec<Snapshot> {
    let mut trend = Trend::since(since);
    for (source, snapshot) in snapshots.iter().enumerate() {
        let digest = serde_json::from_slice(&serde_json::to_vec(snapshot).unwrap()).unwrap();
        trend.add(SnapshotLocation { source, offset: 0 }, digest);
    }
    trend.reports(|location| Some(snapshots[location.source].clone()))
}

pub fn trend(snapshots: &[Snapshot]) -> Snapshot {
    let [only] = trends(snapshots, None).try_into().unwrap();
    only
}

/// A site that never frees, and gained `bytes` at a steady pace in `seconds`.
fn site(id: u64, bytes: u64, seconds: f64) -> Site {
    let pattern = if bytes > 0 { Pattern::Climbing } else { Pattern::Level };
    let mut judgement = Judgement { net_bytes: Some(bytes as i64), ..Judgement::default() };
    judgement.set_pattern(pattern, String::new());
    judgement.set_rate(Some([bytes as f64 / seconds; 3]));
    Site { id: SiteHash(id), key: SiteHash(id % 100), bytes, judgement, ..Site::default() }
}

/// A minute in every five, in which one site gains these amounts.
fn windows(gains: &[u64]) -> Vec<Snapshot> {
    let window = |(place, &gain): (usize, &u64)| {
        recording(place as f64 * 300.0, 60.0, vec![site(1, gain, 60.0)])
    };
    gains.iter().enumerate().map(window).collect()
}

/// Gives the snapshots to a process that started just before the first of them.
fn restart(snapshots: &mut [Snapshot]) {
    let started = snapshots[0].window.start;
    for snapshot in snapshots {
        snapshot.target.processes = vec![Process { pid: 200, started, ..Process::default() }];
    }
}

fn first(report: &Snapshot) -> &Judgement {
    &report.heap.as_ref().unwrap().sites[0].judgement
}

fn verdict(snapshots: &[Snapshot]) -> Verdict {
    first(&trend(snapshots)).verdict
}

#[test]
fn separate_windows_add_up_and_the_time_between_them_does_not_count() {
    let report = trend(&windows(&[6000; 5]));
    let leak = first(&report);
    assert_eq!((leak.verdict, leak.net_bytes), (Verdict::Growing, Some(30_000)));
    assert_eq!(leak.bytes_per_second, Some(100.0));
    assert_eq!(leak.series, [6000, 12_000, 18_000, 24_000, 30_000].map(Some));
    assert_eq!((report.window.seconds, report.comparison.unwrap().traced_seconds), (1260.0, 300.0));
}

#[test]
fn one_trace_is_not_added_to_itself_even_when_its_start_was_pruned() {
    let snapshots: Vec<_> = (1..=20)
        .map(|period| {
            recording(
                0.0,
                f64::from(period * 300),
                vec![site(1, period as u64 * 30_000, f64::from(period * 300))],
            )
        })
        .collect();
    for kept in [&snapshots[..], &snapshots[15..]] {
        let report = trend(kept);
        assert_eq!(
            (first(&report).net_bytes, first(&report).bytes_per_second),
            (Some(600_000), Some(100.0))
        );
    }
}

#[test]
fn order_and_copies_make_no_difference() {
    let snapshots = windows(&[6000, 5000, 7000, 6500, 6000]);
    let shuffled = [3, 0, 4, 3, 1, 2, 0].map(|place| snapshots[place].clone());
    assert_eq!(trend(&shuffled), trend(&snapshots));
}

#[test]
fn growth_must_be_seen_three_times_and_still_go_on() {
    let verdicts = [&[9; 2][..], &[9; 3], &[9, 9, 9, 9, 0], &[9, 9, 0, 0, 0], &[9, 0, 9, 0, 9, 0]]
        .map(|gains| verdict(&windows(&gains.iter().map(|gain| gain * 600).collect::<Vec<_>>())));
    use Verdict::*;
    assert_eq!(verdicts, [Undecided, Growing, Undecided, Stable, Growing]);
}

#[test]
fn a_leak_that_missed_the_newest_window_keeps_its_stack() {
    let mut snapshots = windows(&[600, 0, 600, 0, 600, 0]);
    snapshots[4].frames = vec![Frame { function: Some("rare".into()), ..Frame::default() }];
    snapshots[4].heap.as_mut().unwrap().sites[0].stack = vec![0];
    snapshots[5].heap.as_mut().unwrap().sites.clear();
    let report = trend(&snapshots);
    assert_eq!(first(&report).verdict, Verdict::Growing);
    assert_eq!(report.frames, snapshots[4].frames);
}

#[test]
fn a_restart_breaks_the_series_and_a_rebuild_matches_by_name() {
    let mut snapshots = windows(&[6000; 5]);
    restart(&mut snapshots[3..]);
    snapshots[3..].iter_mut().for_each(|s| s.heap.as_mut().unwrap().sites[0].id = SiteHash(101));
    let report = trend(&snapshots);
    assert_eq!(report.heap.as_ref().unwrap().sites.len(), 1);
    assert_eq!(
        (first(&report).verdict, first(&report).bytes_per_second),
        (Verdict::Growing, Some(100.0))
    );
    assert_eq!(
        first(&report).series,
        [Some(6000), Some(12_000), Some(18_000), None, Some(6000), Some(12_000)]
    );
    assert_eq!(report.comparison.unwrap().restarts[0].pid, Some(200));
}

#[test]
fn a_cache_that_fills_again_after_a_restart_is_not_news() {
    let mut snapshots = windows(&[600, 600, 600, 600, 0, 0, 0, 0, 600, 600, 600]);
    restart(&mut snapshots[8..]);
    for seen in 9..=11 {
        assert_ne!(verdict(&snapshots[..seen]), Verdict::Growing, "after {seen} windows");
    }
}

#[test]
fn a_leak_that_a_restart_mended_is_no_longer_growing() {
    let mut snapshots = windows(&[600, 600, 600, 600, 0, 0, 0]);
    restart(&mut snapshots[4..]);
    assert_eq!(
        [verdict(&snapshots[..5]), verdict(&snapshots)],
        [Verdict::Undecided, Verdict::Stable]
    );
}

#[test]
fn batches_in_step_with_cron_are_caught_out_by_the_size_of_the_process() {
    let with_growth = |per_window: u64| {
        let mut snapshots = windows(&[10 << 20; 5]);
        for (place, snapshot) in (0..).zip(&mut snapshots) {
            let usage = Usage { anonymous_bytes: place * per_window, ..Usage::default() };
            snapshot.memory = Some(Memory { start: usage, end: usage, ..Memory::default() });
        }
        verdict(&snapshots)
    };
    assert_eq!([with_growth(0), with_growth(50 << 20)], [Verdict::Undecided, Verdict::Growing]);
}

#[test]
fn hosts_services_and_namesakes_running_at_once_stay_apart() {
    let changes: [fn(&mut Snapshot); 4] = [
        |_| {},
        |snapshot| snapshot.host = "other".into(),
        |snapshot| snapshot.target.name = "other".into(),
        |snapshot| snapshot.target.processes[0].pid = 7,
    ];
    let mut snapshots = Vec::new();
    for (run, change) in changes.into_iter().enumerate() {
        for mut snapshot in windows(&[600; 3]) {
            change(&mut snapshot);
            snapshot.run_id += &"+".repeat(run);
            snapshots.push(snapshot);
        }
    }
    let nets: Vec<_> =
        trends(&snapshots, None).iter().map(|report| first(report).net_bytes).collect();
    assert_eq!(nets, [Some(1800); 4]);
}

#[test]
fn since_leaves_earlier_windows_out() {
    let reports = trends(&windows(&[600; 6]), Some(time(900.0)));
    assert_eq!(first(&reports[0]).net_bytes, Some(1800));
}

#[test]
fn a_diff_scales_only_what_accumulates_and_owns_up_to_an_ambiguous_match() {
    let mut settled = site(2, 5000, 10.0);
    settled.judgement.pattern = Some(Pattern::Level);
    let old = vec![
        site(1, 1000, 10.0),
        settled.clone(),
        site(3, 10, 10.0),
        site(103, 20, 10.0),
        site(4, 70, 10.0),
    ];
    let new = vec![site(1, 6000, 60.0), settled, site(203, 100, 60.0), site(303, 200, 60.0)];
    let diff =
        crate::analysis::diff(&recording(0.0, 10.0, old), recording(100.0, 60.0, new)).unwrap();
    let sites = &diff.heap.as_ref().unwrap().sites;
    let changes: Vec<_> = sites.iter().map(|site| (site.id.0, site.delta_bytes.unwrap())).collect();
    assert_eq!(changes, [(203, 120), (1, 0), (2, 0), (4, -420)]);
    assert!(diff.notes.iter().any(|note| note.contains("ambiguous")), "{:?}", diff.notes);
}

fn kill(snapshot: &mut Snapshot) {
    let exit = Exit { signal: Some(9), out_of_memory: true, ..Exit::default() };
    snapshot.target.processes[0].exit = Some(exit);
}

#[test]
fn a_kill_is_blamed_on_the_burst_that_filled_the_process_and_not_on_a_trickle() {
    let mut snapshots = windows(&[6000; 8]);
    let mut burst = site(2, 200 << 20, 60.0);
    burst.judgement.set_pattern(Pattern::Steps, String::new());
    snapshots[3].heap.as_mut().unwrap().sites.push(burst);
    kill(&mut snapshots[3]);
    restart(&mut snapshots[4..]);

    let mut report = trend(&snapshots);
    crate::analysis::assess(&mut report, 0.0);
    let findings = &report.assessment.as_ref().unwrap().findings;
    let blamed: Vec<_> = findings.iter().map(|it| (it.cause, it.sites[0].0)).collect();
    assert_eq!(blamed, [(FindingCause::OomKill, 2), (FindingCause::Heap, 1)]);
    let [death] = &report.deaths[..] else { panic!("{:?}", report.deaths) };
    assert_eq!((death.last_seen, death.findings().len()), (time(960.0), 1));
}

#[test]
fn a_kill_in_the_log_counts_only_for_a_process_of_the_service() {
    for (pid, is_ours) in [(100, true), (101, false)] {
        let mut snapshots = windows(&[0; 4]);
        restart(&mut snapshots[2..]);
        snapshots[3].earlier_oom_kills.push(LoggedKill { pid, at: time(500.0) });
        let report = trend(&snapshots);
        let [death] = &report.deaths[..] else { panic!("{:?}", report.deaths) };
        assert_eq!((death.is_oom_kill(), death.last_seen), (is_ours, time(360.0)));
    }
}
