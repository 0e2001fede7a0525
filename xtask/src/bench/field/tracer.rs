//! A memleak at default flags. The tests' own would reject a report that says something absurd,
//! and here such a report is to be scored.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, bail};
use memleak_tests::{Memleak, PATIENCE};
use serde_json::Value;

use super::subject::Subject;

pub struct Tracer {
    child: Child,
    reports: Receiver<String>,
    messages: Receiver<String>,
}

impl Tracer {
    /// Returns once its probes are live.
    pub fn attach(subject: &Subject) -> Result<Self> {
        let mut child = Memleak::command()
            .args(["-p", &subject.pid.to_string(), "--format", "json"])
            .args(subject.has_workers.then_some("-f"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start memleak")?;
        let reports = lines(child.stdout.take().expect("a pipe"));
        let messages = lines(child.stderr.take().expect("a pipe"));
        let tracer = Self { child, reports, messages };
        let mut said = Vec::new();
        while let Ok(message) = tracer.messages.recv_timeout(PATIENCE) {
            if message.contains("Attached to") {
                return Ok(tracer);
            }
            said.push(message);
        }
        bail!("memleak did not attach: {}", said.join("\n"))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a report, and passes over any that a newer one has overtaken.
    pub fn next_report(&self) -> Result<Value> {
        let Ok(line) = self.reports.recv_timeout(PATIENCE) else {
            let said: Vec<_> = self.messages.try_iter().collect();
            bail!("memleak stopped reporting: {}", said.join("\n"));
        };
        let line = self.reports.try_iter().last().unwrap_or(line);
        serde_json::from_str(&line).context("memleak's report is not JSON")
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}
