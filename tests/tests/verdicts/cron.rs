//! Separate runs of `record`, then `trend`.

use memleak_tests::{Memleak, Report, Target};
use tempfile::TempDir;

use crate::{
    JEMALLOC, assert_grows, assert_leak_outranks_cache, assert_verdict, habits, site, start,
};

pub struct Store(TempDir);

impl Store {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn record(&self, target: &Target, runs: usize, seconds: &str) {
        self.record_with(target, runs, &["--exact", "--duration", seconds]);
    }

    pub fn record_with(&self, target: &Target, runs: usize, flags: &[&str]) {
        let pid = target.pid().to_string();
        for _ in 0..runs {
            let ended =
                Memleak::run(&[&["record", "-p", &pid, "--store", self.path()], flags].concat());
            assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (Some(0), "", ""));
        }
    }

    #[track_caller]
    fn trend(&self, status: i32) -> Report {
        let ended = Memleak::run(&["trend", self.path(), "--format", "json"]);
        assert_eq!(ended.code, Some(status), "{ended:?}");
        Report::parse(&ended.stdout)
    }
}

fn leak_beside_a_full_cache(preload: Option<&str>) -> Store {
    let (store, target) = (Store::new(), start(&habits(), preload, &["leak", "cache", "requests"]));
    store.record(&target, 2, "2");
    let early = store.trend(0);
    assert_verdict(&early, "leak", &["undecided"]);
    assert!(site(&early, "leak")["evidence"].as_str().unwrap().contains("1 more would decide it"));
    store.record(&target, 3, "2");
    assert_leak_outranks_cache(&store.trend(1));
    store
}

#[test]
fn five_runs_find_the_leak_on_glibc_and_cron_mails_only_news() {
    let store = leak_beside_a_full_cache(None);
    let quiet = |flags: &[&str]| {
        let ended = Memleak::run(&[&["trend", store.path(), "--quiet"], flags].concat());
        (ended.code.unwrap(), ended.stdout + &ended.stderr)
    };
    let (status, mail) = quiet(&["--min-rate", "1M/h", "--since", "1h", "--ignore", "cache"]);
    assert!(status == 1 && mail.contains("growing") && mail.contains("leak"), "{mail}");

    let known = store.0.path().join("known.txt");
    std::fs::write(&known, "# on purpose\n^leak$\n").unwrap();
    for flags in
        [["--min-rate", "2K"], ["--ignore", "lea*"], ["--ignore-file", known.to_str().unwrap()]]
    {
        assert_eq!(quiet(&flags), (0, String::new()), "{flags:?}");
    }
    let listed = Memleak::run(&["trend", store.path(), "--ignore", "leak", "--format", "json"]);
    assert_eq!(site(&Report::parse(&listed.stdout), "leak")["ignored"], true);
}

#[test]
fn five_runs_find_the_leak_on_jemalloc() {
    leak_beside_a_full_cache(Some(JEMALLOC));
}

#[test]
fn five_runs_give_each_habit_its_verdict() {
    let running = ["fill", "batches", "wobbling_cache", "hidden_leak", "buffer", "bursts", "list"];
    let (store, mut target) = (Store::new(), start(&habits(), None, &running));
    store.record(&target, 3, "2");
    assert_verdict(&store.trend(1), "fill", &["growing"]);
    target.ask("stop fill");
    store.record(&target, 2, "2");

    let report = store.trend(1);
    assert_verdict(&report, "fill", &["stable"]);
    assert_verdict(&report, "batches", &["stable", "turnover", "undecided"]);
    assert_verdict(&report, "hidden_leak", &["undecided"]);
    assert_verdict(&report, "wobbling_cache", &["undecided"]);
    assert_grows(&report, "buffer", 1000.0, 0.2);
    assert_grows(&report, "list", 180_000.0, 0.2);
    assert_grows(&report, "bursts", 130_000.0, 0.4);
}

#[test]
fn a_restart_and_a_rebuild_keep_the_sites_and_break_the_series() {
    let store = Store::new();
    let mut ids = Vec::new();
    for (program, runs) in [(habits(), 1), (habits(), 2), (habits().flags(&["-DREBUILT"]), 2)] {
        store.record(&start(&program, None, &["leak", "cache", "requests"]), runs, "1.5");
        let newest = Memleak::run(&["report", store.path(), "--format", "json"]);
        ids.push(site(&Report::parse(&newest.stdout), "leak")["id"].clone());
    }
    assert!(ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");

    let report = store.trend(1);
    assert_leak_outranks_cache(&report);
    let restarts = report["comparison"]["restarts"].as_array().unwrap();
    assert_eq!(
        restarts.iter().map(|restart| &restart["rebuilt"]).collect::<Vec<_>>(),
        [false, true]
    );
    assert!(report.has_note("restart") && report.has_note("matched by name"), "{report}");
    let leak = site(&report, "leak");
    let gaps: Vec<_> =
        leak["series"].as_array().unwrap().iter().map(|point| point.is_null()).collect();
    assert_eq!(gaps, [false, true, false, false, true, false, false]);
}
