//! One count of a running process.

use memleak_tests::{Memleak, Nginx, Redis, Report};

use crate::{SESSIONS, census, gateway, group, groups, leaked, output, sessions};

#[test]
fn the_class_its_count_and_its_global_come_first() {
    let target = leaked(&gateway());
    let report = census(&target, &[]);
    let first = &groups(&report)[0];
    assert_eq!((&first["type"], &first["count"]), (&"gateway::Session".into(), &SESSIONS.into()));
    assert_eq!(first["held_by"][0], "gateway::g_sessions");
    assert!(first["retained_bytes"].as_u64().unwrap() > SESSIONS * 900, "{first}");
    assert_eq!(group(&report, "size", 712)["part_of"], first["key"]);
    assert_eq!(
        (&report["verdict"], &report["heap"]),
        (&"undecided".into(), &serde_json::Value::Null)
    );

    let text = output(&["census", "-p", &target.pid().to_string()]);
    assert!(text.contains("\tgateway::Session: 20,000 of "), "{text}");
    assert!(text.contains("gateway::g_sessions -> std::map of 20,000 -> here"), "{text}");
    assert!(!text.contains("secret"), "{text}");
}

#[test]
fn a_stripped_program_has_the_class_and_the_same_key_on_every_allocator() {
    let key = sessions(&census(&leaked(&gateway()), &[]))["key"].clone();
    let stripped = census(&leaked(&gateway().then("${CROSS}strip $1")), &[]);
    assert_eq!(
        (&sessions(&stripped)["key"], &sessions(&stripped)["count"]),
        (&key, &SESSIONS.into())
    );
    assert!(sessions(&stripped)["held_by"][0].as_str().unwrap().starts_with("gateway+0x"));

    for (library, heap) in
        [("-ljemalloc", "jemalloc"), ("-ltcmalloc_minimal", "tcmalloc"), ("-lmimalloc", "mimalloc")]
    {
        let report = census(&leaked(&gateway().flags(&[library])), &[]);
        let found = ["heap", "count"].map(|member| sessions(&report)[member].clone());
        assert_eq!(found, [serde_json::json!(heap), SESSIONS.into()]);
        assert_eq!(sessions(&report)["held_by"][0], "gateway::g_sessions", "{heap}");
    }
}

#[test]
fn a_lost_object_is_one_entry_with_what_hangs_off_it() {
    let mut target = gateway().start();
    target.ask("lose 1000");
    let report = census(&target, &["--pause=100s"]);
    let first = &groups(&report)[0];
    assert_eq!((&first["size"], &report["census"]["paused"]), (&440.into(), &true.into()));
    assert!(first["unreferenced_bytes"].as_u64().unwrap() >= 999 * 440, "{first}");
    assert!(first["retained_bytes"].as_u64().unwrap() >= 999 * 4040, "{first}");
}

#[test]
fn free_memory_that_is_most_of_the_heap_is_retention_with_its_cure() {
    let mut target = gateway().start();
    target.ask("spike");
    let report = census(&target, &[]);
    assert!(report["census"]["heaps"][0]["bytes"].as_u64().unwrap() < 1 << 20, "{}", *report);
    assert!(report["census"]["free_bytes"].as_u64().unwrap() > 190_000_000, "{}", *report);
    assert_eq!(report["findings"][0]["cause"], "retention");
    assert!(report["findings"][0]["next"].as_str().unwrap().contains("malloc_trim"), "{}", *report);
}

#[test]
fn contents_are_shown_only_with_peek_also_once_they_are_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, (*census(&leaked(&gateway()), &["--peek"])).to_string()).unwrap();
    let shown =
        |flags: &[&str]| output(&[&["report", file.path().to_str().unwrap()], flags].concat());
    assert!(shown(&["--peek"]).contains("secret number"));
    for format in ["text", "json", "html"] {
        assert!(!shown(&["--format", format]).contains("secret number"), "{format}");
    }
}

#[test]
fn a_flame_graph_shows_who_holds_what() {
    let target = leaked(&gateway());
    let shown = |format| output(&["census", "-p", &target.pid().to_string(), "--format", format]);
    let folded = shown("folded");
    let is_buffers = |line: &str| {
        line.starts_with("gateway::g_sessions;") && line.contains(";gateway::Session;")
    };
    assert!(folded.lines().any(is_buffers), "{folded}");
    assert!(shown("flamegraph").contains("who holds what") && shown("html").contains("g_sessions"));
}

#[test]
fn a_diff_of_two_counts_has_what_leaked_between_them() {
    let (mut target, folder) = (leaked(&gateway()), tempfile::tempdir().unwrap());
    let [old, new] = ["old.json", "new.json"].map(|name| {
        let path = folder.path().join(name).to_str().unwrap().to_owned();
        output(&["census", "-p", &target.pid().to_string(), "--output", &path]);
        target.ask("open 500");
        path
    });
    let diff = Report::parse(&output(&["diff", &old, &new, "--format", "json"]));
    assert_eq!(sessions(&diff)["delta_count"], 500);
}

#[test]
fn real_servers_are_accounted_for() {
    let (mut redis, nginx) = (Redis::start(), Nginx::start(2, ""));
    (0..5000).for_each(|key| drop(redis.ask(&format!("SET key:{key} {}", "v".repeat(2000)))));
    for (pid, processes) in [(redis.pid(), 1), (nginx.pid(), 3)] {
        let report =
            Report::parse(&output(&["census", "-p", &pid.to_string(), "-f", "--format", "json"]));
        assert_eq!(report.running().len(), processes);
        let sum = |object: &serde_json::Value, members: [&str; 2]| -> f64 {
            members.iter().map(|&member| object[member].as_f64().unwrap()).sum()
        };
        let counted = sum(&report["census"], ["bytes", "free_bytes"]);
        let anonymous = report["memory"]["end"]["anonymous_bytes"].as_f64().unwrap();
        assert!(counted > 0.85 * anonymous, "{counted} of {anonymous}");
    }
}

#[test]
fn it_needs_a_target() {
    Memleak::run(&["census"]).assert_refused("--core FILE");
    let target = gateway().start();
    Memleak::run(&["census", "-p", &target.pid().to_string(), "--exe", "x"])
        .assert_refused("--exe");
}
