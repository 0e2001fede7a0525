//! Real kills by the kernel's out-of-memory killer, so these run only under `cargo xtask vm`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use memleak_tests::{Memleak, Program, Report, Signal, Target};
use serde_json::Value;
use tempfile::TempDir;

/// A service in a version 2 cgroup of its own, and the store of its snapshots.
struct Service {
    cgroup: PathBuf,
    program: PathBuf,
    store: TempDir,
}

impl Service {
    fn new(name: &str) -> Self {
        let program = Program::new("sessions.cpp").flags(&["-g0"]).build();
        // A run that only builds the programs stops here.
        Memleak::command();
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
        let cgroup = PathBuf::from("/sys/fs/cgroup").join(name);
        Self { cgroup, program, store: tempfile::tempdir().unwrap() }
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#]);
        command.arg(&self.cgroup).arg(program);
        command
    }

    /// In a new cgroup, as under systemd.
    fn start(&self) -> Target {
        let _ = fs::remove_dir(&self.cgroup);
        fs::create_dir(&self.cgroup).unwrap();
        let mut target = Target::start(&mut self.command(&self.program));
        target.ask("open 10000");
        target
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.cgroup.join(file)).unwrap()
    }

    fn used(&self) -> u64 {
        self.read("memory.current").trim().parse().unwrap()
    }

    /// Sets the limit so that it is `percent` full, and returns it.
    fn limit_at(&self, percent: u64) -> u64 {
        let limit = self.used() * 100 / percent;
        fs::write(self.cgroup.join("memory.max"), limit.to_string()).unwrap();
        limit
    }

    fn overfill(&self, target: &mut Target) {
        target.send("open 1000000");
        assert_eq!(target.wait().signal, Some(libc::SIGKILL));
        fs::remove_dir(&self.cgroup).unwrap();
    }

    fn store(&self) -> &str {
        self.store.path().to_str().unwrap()
    }

    fn record(&self, mut memleak: Command, target: &Target, flags: &[&str]) -> Memleak {
        memleak.args(["record", "-v", "-p", &target.pid().to_string(), "--store", self.store()]);
        Memleak::start(memleak.args(flags))
    }

    /// The exit status and the report.
    fn ask(&self, command: &str) -> (i32, Report) {
        let ended = Memleak::run(&[command, self.store(), "--format", "json"]);
        (ended.code.unwrap(), Report::parse(&ended.stdout))
    }
}

fn sessions(snapshot: &Value) -> &Value {
    let mut groups = snapshot["census"]["groups"].as_array().unwrap().iter();
    groups.find(|it| it["type"] == "gateway::Session").unwrap_or_else(|| panic!("{snapshot}"))
}

#[test]
fn a_kill_leads_the_trend_with_its_group_and_site_after_a_snapshot_near_the_limit() {
    let service = Service::new("recorded");
    let mut target = service.start();
    let mut recorder = service.record(Memleak::command(), &target, &["--exact", "--every", "1h"]);
    // Otherwise the first count could pass for the one that the limit asks for.
    let has_counted = (0..200).any(|_| {
        recorder.signal(Signal::USR1);
        recorder.wait_for_stderr("Wrote");
        service.ask("report").1["census"].is_object()
    });
    assert!(has_counted);
    let (limit, mut count) = (service.limit_at(75), 0);
    while service.used() < limit / 100 * 92 {
        count = target.ask("open 100");
    }
    recorder.wait_for_stderr("Wrote");
    let (_, near) = service.ask("report");
    let counted = sessions(&near)["count"].as_i64().unwrap();
    assert!((count - 1000..=count).contains(&counted), "{counted} of {count}");
    assert!(near["memory"]["limit"]["free_bytes"].as_u64().unwrap() < limit / 8, "{}", *near);

    service.overfill(&mut target);
    recorder.wait_for_stderr("Wrote");
    let successor = service.start();
    recorder.wait_for_stderr(&format!("(pid {})", successor.pid()));
    recorder.signal(Signal::TERM);
    assert_eq!(recorder.wait().code, Some(0));

    for (command, status) in [("trend", 1), ("report", 0)] {
        let (code, report) = service.ask(command);
        let (death, finding) = (&report["deaths"][0], &report["findings"][0]);
        assert_eq!((code, report.running()), (status, vec![successor.pid()]));
        assert!(death["pid"] == target.pid() && death["exit"]["out_of_memory"] == true, "{death}");
        assert!(death["snapshot"]["memory"]["limit"]["free_bytes"].as_u64().unwrap() < limit / 8);
        assert_eq!(finding["cause"], "oom-kill");
        assert_eq!(finding["groups"][0], sessions(&death["snapshot"])["key"], "{death}");
    }
    let mail = Memleak::run(&["trend", service.store(), "--quiet", "--min-rate", "1G"]).stdout;
    for text in ["out-of-memory killer", "gateway::Session", "gateway::open_session"] {
        assert!(mail.find(text).is_some_and(|at| Some(at) < mail.find("Verdict")), "{mail}");
    }
}

#[test]
fn a_kill_between_two_windows_is_found_in_the_kernels_log() {
    let service = Service::new("between");
    let mut target = service.start();
    service.record(Memleak::command(), &target, &["--duration", "0.1"]).wait();
    service.limit_at(80);
    service.overfill(&mut target);
    service.record(Memleak::command(), &service.start(), &["--duration", "0.1"]).wait();

    let (code, report) = service.ask("trend");
    let death = &report["deaths"][0];
    assert!(death["pid"] == target.pid() && death["exit"]["out_of_memory"] == true, "{}", *report);
    assert_eq!(code, 1);
}

#[test]
fn a_recorder_under_the_same_limit_kills_nothing_and_a_neighbours_kill_is_not_the_targets() {
    let (service, neighbour) = (Service::new("shared"), Service::new("neighbour"));
    let mut target = service.start();
    let inside = service.command(Memleak::command().get_program());
    let mut recorder = service.record(inside, &target, &["--duration", "1h"]);
    let limit = service.limit_at(85);
    while service.used() < limit / 100 * 92 {
        target.ask("open 200");
    }
    recorder.wait_for_stderr("Wrote");
    assert!(service.read("memory.events").contains("oom_kill 0\n"));

    let mut victim = neighbour.start();
    neighbour.limit_at(90);
    neighbour.overfill(&mut victim);
    target.signal(Signal::KILL);
    assert_eq!(recorder.wait().code, Some(0));
    let exit = &service.ask("report").1["deaths"][0]["exit"];
    assert!(exit["signal"] == libc::SIGKILL && exit["out_of_memory"].is_null(), "{exit}");
}
