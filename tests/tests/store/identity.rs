//! Whether two snapshots show one process or a restart.

use std::fs;

use memleak_tests::{Memleak, Program};
use serde_json::{Value, json};

use crate::text;

/// How many restarts `diff` and `trend` see, once `edit` has changed the process in each of two
/// snapshots between which the clock was set far ahead.
fn restarts(snapshot: &Value, edit: impl Fn(&mut Value, bool)) -> [usize; 2] {
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = [false, true].map(|is_new| {
        let mut snapshot = snapshot.clone();
        if is_new {
            snapshot["run_id"] = json!("later");
            snapshot["window"]["start"] = json!("2100-01-01T00:05:00.000Z");
            snapshot["target"]["processes"][0]["started"] = json!("2100-01-01T00:00:00.000Z");
        }
        edit(&mut snapshot["target"]["processes"][0], is_new);
        let path = directory.path().join(format!("{is_new}.json"));
        fs::write(&path, snapshot.to_string()).unwrap();
        path
    });
    ["diff", "trend"].map(|command| {
        let report = crate::json(&[command, text(&old), text(&new)]);
        report["comparison"]["restarts"].as_array().unwrap().len()
    })
}

#[test]
fn a_step_of_the_clock_is_no_restart() {
    let (target, mut memleak) = Program::new("leak.c").start_traced(&[]);
    let snapshot = memleak.finish();
    assert_eq!(restarts(&snapshot, |_, _| {}), [0, 0]);

    let stat = procfs::process::Process::new(target.pid() as i32).unwrap().stat().unwrap();
    assert_eq!(snapshot["target"]["processes"][0]["start_ticks"], stat.starttime);
    let same_pid_again =
        |process: &mut Value, is_new| process["start_ticks"] = json!(u8::from(is_new));
    assert_eq!(restarts(&snapshot, same_pid_again), [1, 1]);

    // Older snapshots lack the ticks. A container gives its service the same low PID each time.
    for (pids, expected) in [([4242, 4242], 0), ([4242, 4243], 1), ([7, 7], 1)] {
        let older = |process: &mut Value, is_new| {
            process.as_object_mut().unwrap().remove("start_ticks");
            process["pid"] = json!(pids[usize::from(is_new)]);
        };
        assert_eq!(restarts(&snapshot, older), [expected; 2], "{pids:?}");
    }
}

#[test]
fn a_process_that_execs_goes_by_its_new_name() {
    let program = Program::new("leak.c").build();
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"echo ready; read -r _; exec "$0""#]).arg(program);
    let mut target = memleak_tests::Target::start(&mut shell);
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.send("");
    target.expect_ready();
    memleak
        .report_until("the new name", |report| report["target"]["processes"][0]["name"] == "leak");
}
