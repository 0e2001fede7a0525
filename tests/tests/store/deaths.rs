//! How `report` and `trend` tell of processes that have ended, and `report --at`. The kills of the
//! out-of-memory killer are in `out_of_memory.rs`.

use std::path::Path;

use memleak_tests::{Memleak, Program, Report, Signal, Target};

use crate::{json, text};

fn record(store: &Path, target: &Target, duration: &str) -> Memleak {
    let mut command = Memleak::command();
    command.args(["record", "-v", "--exact", "--duration", duration, "--store", text(store)]);
    Memleak::start(command.args(["-p", &target.pid().to_string()]))
}

#[test]
fn deaths_come_first_each_with_a_time_that_finds_its_last_snapshot() {
    let (store, program) = (tempfile::tempdir().unwrap(), Program::new("leak.c"));
    let mut killed = program.start();
    let mut recorder = record(store.path(), &killed, "1h");
    killed.ask("leak 7 100");
    killed.signal(Signal::KILL);
    assert_eq!(recorder.wait().code, Some(0));
    let mut unseen = program.start();
    record(store.path(), &unseen, "0.05").wait();
    unseen.finish();
    let running = program.start();
    record(store.path(), &running, "0.05").wait();

    let store = text(store.path());
    for command in ["report", "trend"] {
        let report = json(&[command, store]);
        assert_eq!(report.running(), [running.pid()]);
        let [second, first] = &report["deaths"].as_array().unwrap()[..] else { panic!("{report}") };
        assert!(second["pid"] == unseen.pid() && second["exit"].is_null(), "{second}");
        assert!(first["pid"] == killed.pid() && first["exit"]["signal"] == 9, "{first}");
        assert!(first["exit"]["out_of_memory"].is_null(), "{first}");

        let last = json(&["report", store, "--at", first["last_seen"].as_str().unwrap()]);
        assert_eq!(last.heap().through("leak").totals(), (700, 7));
        let shown = Memleak::run(&[command, store]).stdout;
        let death = shown.find(&format!("(PID {}) was killed by signal 9", killed.pid()));
        assert!(death.is_some() && death < shown.find("Verdict"), "{shown}");
        assert!(shown.contains("ended while it was not recorded"), "{shown}");
    }
    let quiet = Memleak::run(&["trend", store, "--quiet"]);
    assert_eq!((quiet.code, &*quiet.stdout), (Some(0), ""), "only a lack of memory is a finding");

    let early = Memleak::run(&["report", store, "--at", "3d", "--format", "json"]);
    assert_eq!(Report::parse(&early.stdout)["target"]["processes"][0]["pid"], killed.pid());
    assert!(early.stderr.contains("after --at"), "{early:?}");
    Memleak::run(&["report", store, "--at", "teatime"]).assert_refused("such as 03:00");
}
