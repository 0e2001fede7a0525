//! `memleak top`, in tmux.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use memleak_tests::{Memleak, PATIENCE, Process, Program, Report, Signal, eventually, workspace};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

/// Runs memleak, then reports its status and waits until the terminal's modes are as they were.
/// No interactive shell takes part, since one would restore them itself.
const SCRIPT: &str = r#"
    echo before; modes=$(stty -g)
    sh -c 'echo $$ > pid; exec "$MEMLEAK" top --exact -p "$TARGET" $FLAGS 0.2'
    status=$?
    until [ "$(stty -g)" = "$modes" ]; do sleep 0.1; done
    echo "restored after status $status"; read -r _
"#;

/// A tmux server of its own, with one window.
struct Terminal {
    _server: Process,
    directory: TempDir,
}

impl Terminal {
    fn running_top(pid: u32, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut server = Command::new("tmux");
        server.args(["-D", "-f", "/dev/null", "-S"]).arg(directory.path().join("socket"));
        server.env("MEMLEAK", workspace::binary()).env("TARGET", pid.to_string());
        let terminal = Self { _server: Process::spawn(server.env("FLAGS", flags)), directory };
        let home = terminal.directory.path().to_str().unwrap();
        // Until the server listens this fails: -N keeps the client from starting another.
        let window = ["new-session", "-d", "-x", "120", "-y", "30", "-c", home, "sh", "-c", SCRIPT];
        eventually("tmux to start", || terminal.tmux(&window));
        terminal.shows("Method");
        terminal
    }

    fn tmux(&self, args: &[&str]) -> Option<String> {
        let mut client = Command::new("tmux");
        client.args(["-N", "-u", "-S"]).arg(self.directory.path().join("socket")).args(args);
        let ended = Process::spawn(&mut client).wait();
        (ended.code == Some(0)).then_some(ended.stdout)
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat()).unwrap();
    }

    #[track_caller]
    fn until(&self, done: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]).unwrap();
            if done(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the screen stayed as it was:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.until(|screen| screen.contains(text))
    }

    #[track_caller]
    fn assert_restored(&self, status: i32) {
        let screen = self.shows("restored after status");
        assert!(screen.starts_with("before\n") && !screen.contains("Method"), "{screen}");
        assert!(screen.contains(&format!("status {status}\n")), "{screen}");
        let state = self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(state.unwrap().trim(), "0 1");
    }
}

fn first_row(screen: &str) -> &str {
    screen.lines().skip_while(|line| !line.contains("VERDICT")).nth(1).unwrap_or_default()
}

#[test]
fn top_sorts_filters_opens_compares_and_saves() {
    let mut target = Program::new("outputs.c").start();
    let terminal = Terminal::running_top(target.pid(), "--mode heap,faults");
    target.ask("leak");
    terminal.shows("<script>window.hacked=1");

    terminal.press(&["s", "s"]);
    terminal.until(|screen| screen.contains("HOLDS▾") && first_row(screen).contains("97.7 KiB"));
    terminal.press(&["Enter"]);
    terminal.shows("outputs.c:7");

    terminal.press(&["Enter", "/", "FILL", "Enter"]);
    terminal.until(|screen| first_row(screen).contains("fill_cache") && !screen.contains("serve"));

    terminal.press(&["b"]);
    terminal.shows("No site matches");
    target.ask("cache");
    terminal.until(|screen| first_row(screen).contains("+2.0 KiB") && !screen.contains("19.5 KiB"));

    terminal.press(&["v"]);
    terminal.shows("Faults");

    terminal.press(&["w"]);
    let screen = terminal.shows(".json.gz");
    let name = screen.split_whitespace().find(|word| word.ends_with(".json.gz")).unwrap();
    let saved = terminal.directory.path().join(name);
    let ended = Memleak::run(&["report", saved.to_str().unwrap(), "--format", "json"]);
    assert_eq!(Report::parse(&ended.stdout).heap().totals(), (125_000, 112));

    target.finish();
    terminal.shows("exited");
    terminal.press(&["q"]);
    terminal.assert_restored(0);
}

#[test]
fn rows_with_the_same_names_are_told_apart_by_file_and_line() {
    let mut target = Program::new("alike.c").start();
    let terminal = Terminal::running_top(target.pid(), "");
    target.ask("leak");
    terminal.shows("two_lines (alike.c:5) ← main");
    terminal.shows("two_lines (alike.c:6) ← main");
    terminal.shows("inner ← … ← main (alike.c:19)");
    terminal.shows("inner ← … ← main (alike.c:20)");
}

#[test]
fn the_terminal_is_restored_however_top_ends() {
    let mut target = Program::new("outputs.c").start();
    for (signal, status) in [(None, 0), (Some(Signal::TERM), 0), (Some(Signal::KILL), 137)] {
        let terminal = Terminal::running_top(target.pid(), "");
        let pid = fs::read_to_string(terminal.directory.path().join("pid")).unwrap();
        let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
        match signal {
            Some(signal) => kill_process(pid, signal).unwrap(),
            None => terminal.press(&["C-c"]),
        }
        terminal.assert_restored(status);
    }
    target.ask("leak");
}

#[test]
fn top_ends_with_its_terminal_and_needs_one() {
    let target = Program::new("outputs.c").start();
    let ended = Memleak::run(&["top", "-p", &target.pid().to_string()]);
    assert!(ended.code == Some(2) && ended.stderr.contains("needs a terminal"), "{ended:?}");

    let terminal = Terminal::running_top(target.pid(), "");
    let pid = fs::read_to_string(terminal.directory.path().join("pid")).unwrap();
    let top = procfs::process::Process::new(pid.trim().parse().unwrap()).unwrap();
    terminal.tmux(&["kill-session"]).unwrap();
    eventually("top to end", || (!top.is_alive()).then_some(()));
}
