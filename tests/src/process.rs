//! A child process whose output is collected, whose waits time out, and that is always reaped.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self as sys, Pid, Signal, WaitId, WaitIdOptions};

use crate::{invariants, workspace};

/// How long any one wait may take. Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Tries `attempt` until it gives a value, for conditions that nothing announces.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(attempt) else { panic!("timed out waiting for {what}") };
    value
}

pub(crate) fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = attempt() {
            return Some(value);
        }
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_secs(1)),
        );
    }
    None
}

pub fn children(parent: u32) -> Vec<u32> {
    let processes = procfs::process::all_processes().expect("listing processes");
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    stats.filter(|stat| stat.ppid as u32 == parent).map(|stat| stat.pid as u32).collect()
}

/// Dropping it kills the process and the rest of its process group. So does the end of the thread
/// that started it, which covers a test runner that is itself killed.
pub struct Process {
    name: String,
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    stderr_so_far: String,
}

/// How a process ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The lines that had not been taken by [`Process::line`].
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// Checks for memleak's way to refuse: status 2, and one line that contains `mention`.
    #[track_caller]
    pub fn assert_refused(&self, mention: &str) {
        let one_line = self.stdout.is_empty() && self.stderr.lines().count() == 1;
        assert!(self.code == Some(2) && one_line, "not a refusal in one line: {self:?}");
        assert!(self.stderr.contains(mention), "{mention:?} is not in {:?}", self.stderr);
    }
}

impl Process {
    /// Starts `command` with pipes for its three streams, in a process group of its own.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        workspace::stop_if_prebuilding();
        let name = format!("{command:?}");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let end_with_parent = || Ok(sys::set_parent_process_death_signal(Some(Signal::TERM))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.process_group(0).pre_exec(end_with_parent) };
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {name}: {error}"),
        };
        Self {
            name,
            stdin: child.stdin.take(),
            stdout: lines_of(child.stdout.take().expect("a pipe")),
            stderr: lines_of(child.stderr.take().expect("a pipe")),
            stderr_so_far: String::new(),
            child,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        // The id cannot have been reused: the process is not reaped until it is dropped.
        sys::kill_process(Pid::from_child(&self.child), signal).expect("signalling a child");
    }

    /// Stops it, and waits until it has stopped. `Signal::CONT` lets it go on.
    #[track_caller]
    pub fn pause(&mut self) {
        self.stop_with(Signal::STOP);
    }

    /// The same with Ctrl-Z, which it may catch to prepare.
    #[track_caller]
    pub fn suspend(&mut self) {
        self.stop_with(Signal::TSTP);
    }

    #[track_caller]
    fn stop_with(&mut self, signal: Signal) {
        self.signal(signal);
        if poll(|| self.state_change(WaitIdOptions::STOPPED)).is_none() {
            self.fail("did not stop");
        }
    }

    /// Writes a line to its stdin.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        let stdin = self.stdin.as_mut().expect("stdin is still open");
        if let Err(error) = stdin.write_all(format!("{line}\n").as_bytes()) {
            self.fail(&format!("did not take {line:?}: {error}"));
        }
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// The next line of its stdout.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.stdout.recv_timeout(PATIENCE) {
            Ok(line) => {
                invariants::check_line(&line);
                line
            }
            Err(error) => self.fail(&format!("{} before a line on stdout", describe(error))),
        }
    }

    /// Waits for a further line on its stderr that contains `text`.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        loop {
            match self.stderr.recv_timeout(PATIENCE) {
                Ok(line) => {
                    self.stderr_so_far.extend([&line, "\n"]);
                    if line.contains(text) {
                        return line;
                    }
                }
                Err(error) => self.fail(&format!("{} before saying {text:?}", describe(error))),
            }
        }
    }

    /// Its stderr so far.
    pub fn stderr(&mut self) -> &str {
        self.stderr_so_far.extend(self.stderr.try_iter().map(|line| line + "\n"));
        &self.stderr_so_far
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Waits for it to end, and for its streams to close.
    #[track_caller]
    pub fn wait(&mut self) -> Ended {
        let Some(status) = poll(|| self.status()) else { self.fail("did not end") };
        let (stdout, stderr) = (rest_of(&self.stdout), rest_of(&self.stderr));
        self.stderr_so_far.push_str(&stderr);
        stdout.lines().for_each(invariants::check_line);
        Ended {
            code: status.exit_status(),
            signal: status.terminating_signal(),
            stdout,
            stderr: self.stderr_so_far.clone(),
        }
    }

    /// Panics with what the process was, how it is, and what it said.
    #[track_caller]
    pub fn fail(&mut self, problem: &str) -> ! {
        // Its last words may still be on their way.
        thread::sleep(Duration::from_millis(200));
        let state = match self.status() {
            None => "it is still running".to_owned(),
            Some(status) => match status.terminating_signal() {
                Some(signal) => format!("it died of signal {signal}"),
                None => format!("it exited with {}", status.exit_status().unwrap_or_default()),
            },
        };
        let name = self.name.clone();
        panic!("{name} {problem}; {state}; its stderr:\n{}", self.stderr());
    }

    fn status(&self) -> Option<sys::WaitIdStatus> {
        self.state_change(WaitIdOptions::EXITED)
    }

    fn state_change(&self, kind: WaitIdOptions) -> Option<sys::WaitIdStatus> {
        let options = kind | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        sys::waitid(WaitId::Pid(Pid::from_child(&self.child)), options).expect("a child's status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = sys::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() && !self.stderr().is_empty() {
            eprintln!("stderr of {}:\n{}", self.name, self.stderr_so_far);
        }
    }
}

fn lines_of(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            if sender.send(String::from_utf8_lossy(&line).into_owned()).is_err() {
                break;
            }
        }
    });
    receiver
}

fn rest_of(lines: &Receiver<String>) -> String {
    std::iter::from_fn(|| lines.recv_timeout(PATIENCE).ok()).map(|line| line + "\n").collect()
}

fn describe(error: RecvTimeoutError) -> &'static str {
    match error {
        RecvTimeoutError::Timeout => "timed out",
        RecvTimeoutError::Disconnected => "closed the stream",
    }
}
