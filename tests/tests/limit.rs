//! The target's memory limit, where memleak's own view of the cgroups does not simply show it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use memleak_tests::{Memleak, Process, Report};

const LIMIT: u64 = 64 << 20;
const TRACE: &str = r#""$0" -p $target --exact --format json 0.1 1"#;

/// Runs `script` as process 1 of a PID namespace, beside an idle `$target`. `$0` is memleak.
fn report_of(namespaces: &[&str], script: &str) -> Report {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount-proc"]).args(namespaces);
    let start = "target=$(sh -c 'echo $$; exec sleep 600 >&- 2>&-' &)";
    command.args(["sh", "-ec", &format!("{start}\n{script}\nexit")]);
    let ended = Process::spawn(command.arg(Memleak::command().get_program())).wait();
    assert_eq!(ended.code, Some(0), "{ended:?}");
    Report::parse(&ended.stdout)
}

#[track_caller]
fn assert_limited(report: &Report) {
    let limit = &report["memory"]["limit"];
    assert!(limit["of"] == "cgroup" && limit["bytes"] == LIMIT, "{limit}");
    assert!(!report.has_note("limit is unknown"), "{report}");
}

struct LimitedCgroup(PathBuf);

impl LimitedCgroup {
    fn create() -> Self {
        let groups = procfs::process::Process::myself().unwrap().cgroups().unwrap().0;
        let (parent, file) = match groups.iter().find(|group| group.controllers == ["memory"]) {
            Some(own) => {
                (format!("/sys/fs/cgroup/memory{}", own.pathname), "memory.limit_in_bytes")
            }
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let group = Self(PathBuf::from(parent).join(format!("limited-{}", std::process::id())));
        fs::create_dir(&group.0).expect("creating a memory cgroup");
        fs::write(group.0.join(file), LIMIT.to_string()).unwrap();
        group
    }
}

impl Drop for LimitedCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn from_a_cgroup_namespace_of_its_own_memleak_finds_the_limit() {
    let group = LimitedCgroup::create();
    let script = format!(
        "echo $target > '{}/cgroup.procs'
         unshare --cgroup --mount sh -ec 'mount -t tmpfs none /sys/fs/cgroup; exec \"$@\"' sh {TRACE}",
        group.0.display()
    );
    assert_limited(&report_of(&[], &script));
}

#[test]
fn a_limit_that_cannot_be_seen_is_said_to_be_unknown() {
    let report = report_of(&["--cgroup"], &format!("mount -t tmpfs none /sys/fs/cgroup; {TRACE}"));
    assert!(report["memory"]["limit"].is_null(), "{}", report["memory"]);
    assert!(report.has_note("limit is unknown"), "{report}");
}

/// The files are made up, since a host whose memory controller is version 1 has no `memory.high`.
#[test]
fn memory_high_is_a_limit() {
    let script = format!(
        "top=$(findmnt -nf -t cgroup2 -o TARGET); mount -t tmpfs none $top; mkdir $top/api
         (cd $top/api; echo max > memory.max; echo {LIMIT} > memory.high
          echo 4096 > memory.current; echo active_file 0 > memory.stat; echo 0::/api > ../member)
         mount --bind $top/member /proc/$target/cgroup
         {TRACE}"
    );
    let report = report_of(&[], &script);
    assert_limited(&report);
    assert_eq!(report["memory"]["limit"]["free_bytes"], LIMIT - 4096);
}
