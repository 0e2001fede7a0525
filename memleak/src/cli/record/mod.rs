//! `memleak record`: traces unattended, and keeps what it sees.

mod claim;
mod progress;
mod schedule;
mod successor;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use memleak_process::procfs::{Process, oom};
use memleak_report::model::{LoggedKill, Snapshot};
use memleak_report::units::{parse_positive_duration, printable};

use self::claim::Claim;
use self::schedule::Schedule;
use self::successor::Finder;
use super::Outcome;
use super::ignore::{Ignore, IgnoreArgs};
use super::inspect::InspectArgs;
use super::output::{Output, OutputArgs};
use super::saved::warn;
use super::trace::TraceArgs;
use crate::output::store::Store;
use crate::output::{Listener, parse_address};
use crate::session::{self, Plan, Session, Subject, Wake};

/// Trace for a while and keep a snapshot, for `trend` to judge; silent unless something fails
#[derive(clap::Args)]
pub struct Args {
    /// Keep snapshots in this directory, under the names of the host and the service
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// How long to trace [default: 60s, or with --every, until stopped]
    ///
    /// With an --every that is longer than this, each period is traced for only this long.
    #[arg(long, value_parser = parse_positive_duration, allow_negative_numbers = true)]
    duration: Option<Duration>,
    /// Stay attached, write a snapshot each PERIOD, and go on after the target restarts
    #[arg(long, value_name = "PERIOD", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    every: Option<Duration>,
    /// Delete this service's snapshots once they are older than AGE, such as 30d
    #[arg(long, value_name = "AGE", value_parser = parse_positive_duration, requires = "store")]
    keep: Option<Duration>,
    /// Call the service this [default: the name of its process, container or pod]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    label: Option<String>,
    /// Serve Prometheus metrics at this address; a port alone is on loopback [implies --every 1m]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    output: Option<OutputArgs>,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    inspect: InspectArgs,
}

struct Recorder {
    schedule: Schedule,
    store: Option<Store>,
    output: Option<Output>,
    listener: Option<Listener>,
    ignore: Ignore,
    inspect: InspectArgs,
    label: Option<String>,
    /// Someone is watching, and wants to know what happens.
    talks: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(
        args.store.is_some() || args.output.is_some() || args.listen.is_some(),
        "say where the snapshots go: --store DIR, --output FILE or --listen ADDR"
    );
    // cron mails whatever is printed, so a flag such as --sizes must not start a report by itself.
    let has_other_home = args.store.is_some() || args.listen.is_some();
    let output = args.output.filter(|output| output.asks_for_report() || !has_other_home);
    let output = output.map(OutputArgs::resolve).transpose()?;
    let plan = args.trace.resolve(output.as_ref().is_some_and(Output::machine_stdout))?;
    args.inspect.check(&plan)?;
    let every = args.every.or(args.listen.map(|_| Duration::from_secs(60)));
    let mut recorder = Recorder {
        schedule: Schedule::new(args.duration, every),
        store: args.store.map(|root| Store::open(root, args.keep)).transpose()?,
        output,
        listener: args.listen.map(Listener::bind).transpose()?,
        ignore: args.ignore.resolve()?,
        inspect: args.inspect,
        label: args.label,
        talks: args.trace.target.verbose || io::stderr().is_terminal(),
    };
    ensure!(
        !recorder.schedule.has_breaks() || !matches!(plan.subject, Subject::Command { .. }),
        "-c is traced without a break; drop --duration, or make it longer than --every"
    );
    if let Some(listener) = &recorder.listener
        && (recorder.talks || args.listen.is_some_and(|address| address.port() == 0))
    {
        let _ = writeln!(io::stderr(), "Serving metrics on http://{}/metrics", listener.address());
    }
    session::listen()?;
    recorder.record(&plan)?;
    recorder.output.map_or(Ok(()), Output::finish)?;
    Ok(Outcome::Done)
}

/// The last few out-of-memory kills, before the trace began, of processes with the target's name.
fn earlier_kills(snapshot: &Snapshot) -> Vec<LoggedKill> {
    const MAX_KILLS: usize = 16;
    let kills = oom::logged_kills(&snapshot.target.name).into_iter().rev();
    kills.filter(|kill| kill.at < snapshot.window.start).take(MAX_KILLS).collect()
}

impl Recorder {
    fn record(&mut self, plan: &Plan) -> Result<()> {
        let Subject::Running(selector) = &plan.subject else {
            let is_kernel = matches!(plan.subject, Subject::Kernel);
            let store = self.store.as_ref().filter(|_| is_kernel);
            let _claim = store.map(|store| Claim::kernel(store.root())).transpose()?;
            while self.trace(Session::start(plan.clone())?)? == Wake::Deadline && self.rest() {}
            return Ok(());
        };
        let mut finder = Finder::new(selector.clone());
        let mut has_traced = false;
        loop {
            let processes = if self.schedule.repeats() {
                finder.wait(self.schedule.end(), self.talks)?
            } else {
                Some(selector.find()?)
            };
            let Some(processes) = processes else {
                ensure!(has_traced, "the target never ran, so nothing was recorded");
                return Ok(());
            };
            self.label = self.label.take().or_else(|| selector.service_name(&processes));
            let _claim = Claim::processes(&processes)?;
            let plan =
                Plan { subject: Subject::Running(finder.selector_of(&processes)), ..plan.clone() };
            let wake = match Session::start(plan) {
                Ok(session) => self.trace(session)?,
                Err(_) if self.schedule.repeats() && processes.iter().any(Process::has_exited) => {
                    continue;
                }
                Err(error) => return Err(error),
            };
            has_traced = true;
            if wake == Wake::Interrupted || !self.rest() {
                return Ok(());
            }
        }
    }

    /// Waits for the next trace to be due, and says whether there is one.
    fn rest(&self) -> bool {
        let Some(next) = self.schedule.next_trace(Instant::now()) else { return false };
        session::pause(next) != Wake::Interrupted
    }

    /// Keeps the snapshots of one attach, and says what ended it.
    fn trace(&mut self, mut session: Session) -> Result<Wake> {
        self.say(&session.attached_line());
        self.schedule.begin_trace(Instant::now());
        let mut logged_kills = None;
        loop {
            let (deadline, is_last) = self.schedule.next_snapshot(Instant::now());
            let wake = progress::show_while(deadline, |until| session.wait_for_limit(until));
            let mut snapshot = session.snapshot()?;
            self.inspect.apply(&session, &mut snapshot)?;
            // They tell `trend` what became of a process that ended between two traces.
            let kills = logged_kills.get_or_insert_with(|| earlier_kills(&snapshot));
            snapshot.earlier_oom_kills.clone_from(kills);
            if let Some(label) = &self.label {
                snapshot.target.name.clone_from(label);
            }
            self.ignore.mark(&mut snapshot);
            let wake = if snapshot.target_exited() && wake != Wake::Interrupted {
                Wake::TargetGone
            } else {
                wake
            };
            let ends = wake != Wake::ReportRequested && (is_last || wake != Wake::Deadline);
            let is_final = ends
                && (wake == Wake::Interrupted
                    || self.schedule.next_trace(Instant::now()).is_none());
            if ends {
                // The probes go first, in case the disk is slow.
                drop(session);
                self.keep(&snapshot, is_final)?;
                return Ok(if self.has_lost_reader() { Wake::Interrupted } else { wake });
            }
            self.keep(&snapshot, false)?;
            if self.has_lost_reader() {
                return Ok(Wake::Interrupted);
            }
        }
    }

    /// A full disk may be cleared by the next period, so only a failure that `is_final` is an error.
    fn keep(&mut self, snapshot: &Snapshot, is_final: bool) -> Result<()> {
        if let Some(listener) = &self.listener {
            listener.publish(snapshot);
        }
        let stored = self.store.as_ref().map_or(Ok(()), |store| {
            // Pruning comes first, to make room.
            store
                .prune(snapshot, Timestamp::now())
                .unwrap_or_else(|error| warn(format_args!("{error:#}")));
            store
                .put(snapshot)
                .map(|path| self.say(&format!("Wrote {}", printable(&path.to_string_lossy()))))
        });
        let emitted = self.output.as_mut().map_or(Ok(()), |output| output.emit(snapshot));
        match stored.and(emitted) {
            Err(error) if !is_final => {
                warn(format_args!("{error:#}; recording goes on"));
                Ok(())
            }
            result => result,
        }
    }

    fn has_lost_reader(&self) -> bool {
        self.output.as_ref().is_some_and(Output::is_closed)
    }

    fn say(&self, line: &str) {
        if self.talks {
            let _ = writeln!(io::stderr(), "{line}");
        }
    }
}
