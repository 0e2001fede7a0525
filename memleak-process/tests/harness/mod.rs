//! Compiles a program in `tests/programs`, and runs it as a child, whose memory needs no privilege.
//!
//! A program prints one line when it is ready, answers each line of its input with one line, and
//! exits at the end of its input.

#![allow(dead_code, reason = "each test file uses a part")]

pub mod counting;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use memleak_process::memory::LiveMemory;
use tempfile::TempDir;

pub struct Target {
    child: Child,
    output: BufReader<ChildStdout>,
    _directory: TempDir,
}

impl Target {
    /// `flags` follow the source on the compiler's command line.
    pub fn start(source: &str, flags: &[&str]) -> Self {
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source);
        let program = directory.path().join(source.file_stem().unwrap());
        let mut compiler = Command::new("cc");
        compiler.args(["-O1", "-fno-builtin", "-pthread", "-o"]).args([&program, &source]);
        let built = compiler.args(flags).output().expect("these tests need a C compiler, `cc`");
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        let mut child =
            Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut target = Self { child, output, _directory: directory };
        target.line();
        target
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a command, and returns the numbers in the answer.
    pub fn ask(&mut self, command: &str) -> Vec<u64> {
        self.child.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
        self.line().split_whitespace().filter_map(|word| word.parse().ok()).collect()
    }

    pub fn memory(&self) -> LiveMemory {
        LiveMemory::open(self.pid()).unwrap()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the program has exited");
        line
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
