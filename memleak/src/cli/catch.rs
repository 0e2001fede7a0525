//! `memleak catch`: print matching allocations as they happen, or stop the process at one.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use memleak_common::control::STOP_AT_ANY;
use memleak_common::event::{Call, CallKind};
use memleak_common::stack::StackId;
use memleak_report::model::{Address, Site, SiteHash, Snapshot};
use memleak_report::render;
use memleak_report::units::{self, parse_size, printable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::TargetArgs;
use super::{Outcome, was_read};
use crate::session::{Session, Trace, Wake};

/// How long a call may wait to be printed.
const DELAY: Duration = Duration::from_millis(20);

/// Print the next allocations of a size or from a site, with their thread and stack
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("wanted").required(true).multiple(true))]
pub struct Args {
    /// The requested size, or a range with its ends included: 1508, 1K..2K, 1M..
    #[arg(long, value_name = "N[..M]", group = "wanted", value_parser = parse_sizes)]
    size: Option<RangeInclusive<u64>>,
    /// The site, by its id in a report
    #[arg(long, value_name = "ID", group = "wanted")]
    site: Option<SiteHash>,
    /// Detach after this many
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Stop the process at the first match and leave it stopped, for a debugger
    #[arg(long, conflicts_with = "count")]
    stop: bool,
    /// How to print each allocation
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

fn parse_sizes(text: &str) -> Result<RangeInclusive<u64>, String> {
    let end = |text: &str, open| if text.is_empty() { Ok(open) } else { parse_size(text) };
    let sizes = match text.split_once("..") {
        Some((least, most)) => end(least, 0)?..=end(most, u64::MAX)?,
        None => parse_size(text).map(|size| size..=size)?,
    };
    if sizes.is_empty() {
        Err("the range is empty; put the smaller size first".into())
    } else {
        Ok(sizes)
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut plan = args.target.resolve()?;
    plan.settings.stream_calls = true;
    plan.settings.sizes = args.size.clone().unwrap_or(0..=u64::MAX);
    // A pending return probe has replaced a return address, and a debugger cannot unwind past that.
    plan.settings.probe_options.return_probes = !args.stop;
    let session = Session::start(plan)?;
    if args.stop && args.site.is_none() {
        trace(&session).stop_at(STOP_AT_ANY);
    }
    say(&format!("{} Waiting for a match; Ctrl-C ends it.", session.attached_line()));

    let mut catcher = Catcher { args: &args, session, matches: FxHashMap::default(), caught: 0 };
    let mut outcome = catcher.wait();
    if args.stop && catcher.caught == 0 {
        // However the wait ended, a process that was stopped at that moment must be reported.
        trace(&catcher.session).stop_at(0);
        std::thread::sleep(DELAY);
        while catcher.take_calls(&mut outcome) {}
    }
    let lost = trace(&catcher.session).lost_calls()?;
    if lost > 0 && catcher.caught < catcher.wanted() {
        say(&format!(
            "{} calls came too fast to be looked at; a narrower --size helps.",
            units::count(lost)
        ));
    }
    if catcher.caught == 0 {
        say(match args.site {
            Some(_) => {
                "No allocation matched. A site's id holds only for the binaries it was seen in."
            }
            None => "No allocation matched.",
        });
    }
    outcome.map(|()| Outcome::Done)
}

struct Catcher<'a> {
    args: &'a Args,
    session: Session,
    /// Whether each stack seen so far is the wanted site's.
    matches: FxHashMap<StackId, bool>,
    caught: u64,
}

impl Catcher<'_> {
    fn wanted(&self) -> u64 {
        if self.args.stop { 1 } else { self.args.count }
    }

    fn wait(&mut self) -> Result<()> {
        let (mut outcome, mut busy) = (Ok(()), false);
        while outcome.is_ok() && self.caught < self.wanted() {
            let wake =
                self.session.wait(Instant::now() + if busy { Duration::ZERO } else { DELAY });
            busy = self.take_calls(&mut outcome);
            if wake == Wake::Interrupted || wake == Wake::TargetGone && !busy {
                break;
            }
        }
        outcome
    }

    /// Prints the matches among the next calls, and returns whether there were any calls.
    fn take_calls(&mut self, outcome: &mut Result<()>) -> bool {
        let mut calls = trace(&self.session).take_calls();
        let any = !calls.is_empty();
        calls.retain(|call| call.kind != CallKind::Freed);
        if outcome.is_ok() {
            *outcome = self.recognise(&calls);
        }
        for call in calls {
            let stopped = call.kind == CallKind::Stopped;
            let matches = self.args.site.is_none() || self.matches.get(&call.stack) == Some(&true);
            if stopped || matches && !self.args.stop && self.caught < self.wanted() {
                self.caught += 1;
                if outcome.is_ok() {
                    *outcome = self.print(&call);
                }
            }
            if stopped {
                say(&stop_notice(&call));
            }
        }
        any
    }

    /// Finds out which of the new stacks is the wanted site: only names tell its id.
    fn recognise(&mut self, calls: &[Call]) -> Result<()> {
        let Some(site) = self.args.site else { return Ok(()) };
        let new =
            calls.iter().map(|call| call.stack).filter(|stack| !self.matches.contains_key(stack));
        let new = Vec::from_iter(new.collect::<FxHashSet<_>>());
        if new.is_empty() {
            return Ok(());
        }
        let armed = self.matches.values().any(|&matches| matches);
        let (named, _) = trace(&self.session).name(&new)?;
        self.matches
            .extend(new.iter().zip(&named.stacks).map(|(&stack, named)| (stack, named.id == site)));
        if let Some(stack) =
            new.iter().find(|stack| self.matches[stack]).filter(|_| self.args.stop && !armed)
        {
            trace(&self.session).stop_at(stack.0);
        }
        Ok(())
    }

    fn print(&mut self, call: &Call) -> Result<()> {
        let (mut named, truncated) = trace(&self.session).name(&[call.stack])?;
        let stack = named.stacks.remove(0);
        let site =
            Site { id: stack.id, stack: stack.frames, truncated: truncated[0], ..Site::default() };
        let names =
            Snapshot { modules: named.modules, frames: named.frames, ..Snapshot::default() };
        let Call { pid, tid, size, .. } = *call;
        let (address, thread, now) = (Address(call.address), thread_name(call), Timestamp::now());
        let text = match self.args.format {
            Format::Text => format!(
                "[{}] {size} bytes at {address} in thread {tid} ({thread}) of process {pid}, site {}\n{}",
                now.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S"),
                site.id,
                render::stack_text(&names, &site, true),
            ),
            Format::Json => {
                let frames: Vec<_> = site.stack.iter().map(|&index| &names.frames[index]).collect();
                let line = serde_json::json!({
                    "time": format!("{now:.3}"),
                    "pid": pid, "tid": tid, "thread": thread, "address": address, "size": size,
                    "site": site.id, "truncated": site.truncated,
                    "modules": names.modules, "frames": frames,
                });
                line.to_string()
            }
        };
        // This stream drops the colours unless it is a terminal.
        let mut stdout = anstream::stdout().lock();
        if !was_read(writeln!(stdout, "{text}").and_then(|()| stdout.flush()))? {
            // Nobody is waiting for the rest.
            self.caught = self.wanted();
        }
        Ok(())
    }
}

fn thread_name(call: &Call) -> String {
    let name = call.thread_name.split(|&byte| byte == 0).next().unwrap_or_default();
    printable(&String::from_utf8_lossy(name))
}

fn stop_notice(&Call { pid, tid, .. }: &Call) -> String {
    format!(
        "Process {pid} is stopped just after this call, and stays so until you resume it.\n  \
         To look:    gdb -p {tid} -ex bt\n  \
         To resume:  kill -CONT {pid}"
    )
}

fn trace(session: &Session) -> &Trace {
    session.trace().expect("calls are streamed only with probes")
}

fn say(line: &str) {
    // With stderr closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{line}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_may_be_a_range_with_open_ends() {
        assert_eq!(parse_sizes("1508"), Ok(1508..=1508));
        assert_eq!(parse_sizes("1.5K..2K"), Ok(1536..=2048));
        assert_eq!(parse_sizes("1M.."), Ok(1 << 20..=u64::MAX));
        assert_eq!(parse_sizes("..64"), Ok(0..=64));
        for text in ["", "2..1", "1...2", "1-2"] {
            assert!(parse_sizes(text).is_err(), "{text}");
        }
    }
}
