//! The census within a trace, and from cron.

use memleak_tests::{Memleak, Report};

use crate::{SESSIONS, gateway, leaked, output, sessions};

#[test]
fn a_trace_has_the_past_too_and_one_bug_is_one_finding() {
    let mut target = leaked(&gateway());
    target.ask("creep");
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    let report = memleak.report_until("growing sessions", |report| {
        let sites = report.heap().through("gateway::open_session").live();
        !report["census"].is_null()
            && sessions(report)["verdict"] == "growing"
            && sites.iter().filter(|site| site["verdict"] == "growing").count() >= 4
    });
    assert!(sessions(&report)["count"].as_u64().unwrap() > SESSIONS);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{}", *report) };
    assert_eq!(
        (&finding["cause"], &finding["groups"][0]),
        (&"heap".into(), &sessions(&report)["key"])
    );
    assert!(finding["sites"].as_array().unwrap().len() >= 4, "{finding}");
    assert!(finding["next"].as_str().unwrap().contains("gateway::g_sessions"), "{finding}");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, (*report).to_string()).unwrap();
    let text = output(&["report", file.path().to_str().unwrap()]);
    let (head, _) = text.split_once(" allocations from stack").unwrap();
    assert!(
        head.contains("Leak      gateway::Session: ") && head.contains("Census    glibc: "),
        "{text}"
    );
    assert!(head.contains("allocated in gateway::open_session"), "{text}");
}

#[test]
fn census_off_counts_nothing() {
    let target = leaked(&gateway());
    let ended = Memleak::run(&[
        "-p",
        &target.pid().to_string(),
        "--census",
        "off",
        "--format",
        "json",
        "1",
        "1",
    ]);
    assert!(Report::parse(&ended.stdout)["census"].is_null());
}

#[test]
fn trend_sees_what_leaked_between_the_windows() {
    let (mut target, store) = (leaked(&gateway()), tempfile::tempdir().unwrap());
    let (pid, store) = (target.pid().to_string(), store.path().to_str().unwrap());
    for number in 0..5 {
        // Each step is in proportion to the time since the last, as in a steady leak.
        let began = std::time::Instant::now();
        output(&["census", "-p", &pid, "--output", &format!("{store}/{number}.json")]);
        std::thread::sleep(std::time::Duration::from_secs(2).saturating_sub(began.elapsed()));
        target.ask(&format!("open {}", began.elapsed().as_millis()));
    }
    let trend =
        |flags: &[&str]| Memleak::run(&[&["trend", store, "--format", "json"], flags].concat());
    let ended = trend(&[]);
    let report = Report::parse(&ended.stdout);
    assert_eq!(
        (ended.code, &sessions(&report)["verdict"]),
        (Some(1), &"growing".into()),
        "{}",
        *report
    );
    assert_eq!(report["findings"][0]["groups"][0], sessions(&report)["key"]);
    assert_eq!(trend(&["--ignore", "gateway::Session"]).code, Some(0));
}
