//! A running program of the field, and the truth that it tells: see `field.h` beside the programs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use memleak_tests::{Program, Redis, Target, children, workspace};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use serde_json::Value;
use tempfile::TempDir;

use crate::bench::load::cpu_seconds;
use crate::shell::Run;

/// The distribution's, whatever else is on the PATH.
const PYTHON: &str = "/usr/bin/python3";

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// A file in C or C++, and its libraries.
    Native(&'static str, &'static [&'static str]),
    /// An interpreter and its script.
    Script(&'static str, &'static str),
    Python,
    /// A server of `web_clients.py`.
    Web,
    Java,
    Redis,
}

pub struct Subject {
    program: Target,
    /// The process to trace: the program, or the server that it is a client of.
    pub pid: u32,
    /// Whether its children do the work.
    pub has_workers: bool,
    _redis: Option<Redis>,
    _classes: Option<TempDir>,
}

/// A program's totals at one moment.
pub struct Reading {
    pub truth: Value,
    pub cpu_seconds: f64,
    /// Anonymous memory only.
    pub resident_bytes: f64,
}

impl Reading {
    /// How much one of the truth's totals has risen.
    pub fn gain(&self, earlier: &Self, total: &str) -> f64 {
        let figure = |reading: &Self| reading.truth[total].as_f64().unwrap_or(f64::NAN);
        figure(self) - figure(earlier)
    }
}

impl Subject {
    pub fn start(source: Source, seed: u32, variant: &str) -> Result<Self> {
        let (mut redis, mut classes) = (None, None);
        let mut command = match source {
            Source::Native(file, libraries) => {
                Program::new(&format!("field/{file}")).flags(libraries).command()
            }
            Source::Script(interpreter, file) => script(interpreter, file),
            Source::Python => {
                let mut command = script(PYTHON, "worker.py");
                command.env("PYTHONPATH", python_extension()?.parent().context("no folder")?);
                command
            }
            Source::Web => script(PYTHON, "web_clients.py"),
            Source::Redis => {
                let mut command = script(PYTHON, "redis_clients.py");
                command.env("REDIS_PORT", redis.insert(Redis::start()).port.to_string());
                command
            }
            Source::Java => {
                let folder = classes.insert(tempfile::tempdir()?).path();
                Command::new("javac").arg("-d").arg(folder).arg(path("Inflaters.java")).run()?;
                let mut command = Command::new("java");
                // A heap that is resident from the start, so that only the leak grows.
                command.args(["-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch", "-XX:-UsePerfData"]);
                command.arg("-cp").arg(folder).arg("Inflaters");
                command
            }
        };
        command.args([&seed.to_string(), variant]).env("PYTHONDONTWRITEBYTECODE", "1");
        let program = Target::start(&mut command);
        let has_workers = source == Source::Web;
        let pid = match &redis {
            Some(redis) => redis.pid(),
            None if has_workers => *children(program.pid()).first().context("the server ended")?,
            None => program.pid(),
        };
        Ok(Self { program, pid, has_workers, _redis: redis, _classes: classes })
    }

    /// Keeps its main threads to one CPU. Twins share one, so a change in its speed hits both.
    pub fn pin(&self, job: usize) -> Result<()> {
        let allowed = sched_getaffinity(None)?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let mut own = CpuSet::new();
        own.set(cpus[job % cpus.len()]);
        for pid in self.processes() {
            sched_setaffinity(Pid::from_raw(pid.cast_signed()), &own)?;
        }
        Ok(())
    }

    pub fn read(&mut self) -> Result<Reading> {
        self.program.send("truth");
        let line = self.program.line();
        let truth = serde_json::from_str(&line).with_context(|| format!("not a truth: {line}"))?;
        let mut reading = Reading { truth, cpu_seconds: 0.0, resident_bytes: 0.0 };
        for pid in self.processes() {
            let status = procfs::process::Process::new(pid.cast_signed())?.status()?;
            reading.cpu_seconds += cpu_seconds(pid)?;
            reading.resident_bytes += 1024.0 * status.rssanon.unwrap_or(0) as f64;
        }
        Ok(reading)
    }

    fn processes(&self) -> Vec<u32> {
        let workers = if self.has_workers { children(self.pid) } else { Vec::new() };
        [vec![self.pid], workers].concat()
    }
}

fn path(file: &str) -> PathBuf {
    workspace::sources().join("field").join(file)
}

fn script(interpreter: &str, file: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(path(file));
    command
}

fn python_extension() -> Result<PathBuf> {
    let question = "import sysconfig; print(sysconfig.get_path('include'))";
    let headers = Command::new(PYTHON).args(["-c", question]).read()?;
    let flags = ["-shared", "-fPIC", "-I", &headers];
    Ok(Program::new("field/captions.c").named("captions.so").flags(&flags).build())
}
