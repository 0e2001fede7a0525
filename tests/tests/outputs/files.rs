//! Where reports go.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::process::Command;

use flate2::read::MultiGzDecoder;
use memleak_tests::{Memleak, Process, Program, Report, Signal, eventually};

use crate::{Trace, succeed};

#[test]
fn a_bad_destination_is_refused_before_tracing_and_nothing_is_lost() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    fs::write(path("precious"), "kept").unwrap();
    symlink("precious", path("link")).unwrap();
    symlink(".", path("planted")).unwrap();
    lchown(path("planted"), Some(54_321), None).unwrap();
    let target = Program::new("outputs.c").start();
    let refusal = |pid: &str, output| {
        let mut command = Memleak::command();
        command.args(["-p", pid, "--output", output]).current_dir(&directory);
        let ended = Process::spawn(&mut command).wait();
        assert_eq!((ended.code, ended.stderr.lines().count()), (Some(2), 1), "{ended:?}");
        ended.stderr
    };
    for (output, cause) in [
        ("link", "symbolic link"),
        ("planted/precious", "user 54321"),
        (".", "directory"),
        ("new/", "directory"),
        ("missing/leak.svg", "No such file"),
    ] {
        let message = refusal(&target.pid().to_string(), output);
        assert!(message.contains(output) && message.contains(cause), "{message}");
    }
    refusal("99999999", "precious");
    assert_eq!(fs::read_to_string(path("precious")).unwrap(), "kept");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 3);
}

#[test]
fn streams_are_written_as_they_are() {
    let trace = Trace::take();
    let folded =
        |output| trace.memleak(&["report", "new.json", "--format", "folded", "--output", output]);
    let expected = succeed(&mut folded("-"));
    assert!(expected.contains(";main;serve;open_session 100000\n"), "{expected}");
    assert_eq!(succeed(&mut folded("/dev/stdout")), expected);
    assert_eq!(succeed(&mut folded("/dev/null")), "");

    succeed(Command::new("mkfifo").arg(trace.path("fifo")));
    let mut reader = Process::spawn(Command::new("cat").arg(trace.path("fifo")));
    succeed(&mut folded("fifo"));
    assert_eq!(reader.wait().stdout, expected);

    let full = Process::spawn(&mut folded("/dev/full")).wait();
    assert!(full.code == Some(2) && full.stderr.contains("No space left"), "{full:?}");
}

#[test]
fn a_live_run_appends_replaces_or_holds_back_as_the_format_needs() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let mut target = Program::new("outputs.c").start();
    let mut runs =
        [["--output", "log.json.gz"], ["--output", "leak.folded"], ["--format", "folded"]].map(
            |flags| {
                let mut command = Memleak::command();
                command.args(["--exact", "-p", &target.pid().to_string(), "3600"]).args(flags);
                Memleak::start(command.current_dir(&directory))
            },
        );
    target.ask("leak");
    runs.iter().for_each(|run| run.signal(Signal::USR1));
    let first = eventually("the first reports", || {
        fs::metadata(path("log.json.gz")).and(File::open(path("leak.folded"))).ok()
    });
    target.ask("leak");
    target.finish();
    let [_, _, piped] = runs.each_mut().map(|run| run.wait());

    let log = io::read_to_string(MultiGzDecoder::new(File::open(path("log.json.gz")).unwrap()));
    let totals = |line| Report::parse(line).heap().through("serve").bytes();
    assert_eq!(log.as_ref().unwrap().lines().map(totals).collect::<Vec<_>>(), [100_000, 200_000]);

    let last = fs::read_to_string(path("leak.folded")).unwrap();
    assert!(last.contains("open_session 200000\n"), "{last}");
    assert_eq!(piped.stdout, last);
    assert_eq!(first.metadata().unwrap().nlink(), 0, "the file was replaced, not rewritten");
    assert!(io::read_to_string(first).unwrap().contains("open_session 100000\n"));
}

#[test]
fn another_users_fifo_is_refused() {
    let trace = Trace::take();
    succeed(Command::new("mkfifo").arg(trace.path("fifo")));
    lchown(trace.path("fifo"), Some(54_321), None).unwrap();
    let _reader = Process::spawn(Command::new("cat").arg(trace.path("fifo")));
    let mut command = trace.memleak(&["report", "new.json", "--output", "fifo"]);
    Process::spawn(&mut command).wait().assert_refused("FIFO of user 54321");
    succeed(command.env("SUDO_UID", "54321"));
}
