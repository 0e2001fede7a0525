//! How long memleak takes to attach to a real program, and to be gone again.

use anyhow::{Result, ensure};
use memleak_tests::{Memleak, Nginx, Script, Signal};

use super::table::{Goal, Table};
use super::{Bench, timed};

pub fn run(bench: &Bench) -> Result<()> {
    let nginx = Nginx::start(1, "");
    let (python, perl, node) = (Script::Python.start(), Script::Perl.start(), Script::Node.start());
    let programs = [
        ("nginx worker", nginx.workers()[0], 1.0),
        ("python3", python.pid(), 1.0),
        ("perl", perl.pid(), 1.0),
        ("node", node.pid(), 3.0),
    ];
    let results = bench.alternate(&programs, |&(_, pid, _)| {
        let (mut memleak, attach) = timed(|| Memleak::attach(pid, &[]));
        memleak.signal(Signal::INT);
        let (ended, detach) = timed(|| memleak.wait());
        ensure!(ended.code == Some(0), "memleak failed: {}", ended.stderr);
        Ok([attach, detach])
    })?;

    let mut table = Table::new(
        "Attaching and leaving, in seconds",
        &["Program", "From start to live probes", "Target", "From SIGINT to exit", "Target"],
    );
    for ((name, _, limit), [attach, detach]) in programs.iter().zip(&results) {
        let attached = Goal::AtMost(*limit).judge(attach.median());
        table.row(&[name, attach, &attached, detach, &Goal::AtMost(0.5).judge(detach.median())]);
    }
    table.print();
    Ok(())
}
