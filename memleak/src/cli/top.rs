//! `memleak top`: this thread traces, and another runs the screen so that keys never wait for a
//! snapshot.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memleak_report::model::Snapshot;
use memleak_report::render::top::{Request, Top};
use memleak_report::units::parse_positive_duration;
use ratatui::crossterm::event::{self, Event};

use super::Outcome;
use super::ignore::IgnoreArgs;
use super::output::OutputArgs;
use super::trace::TraceArgs;
use crate::output::Screen;
use crate::session::{self, Session, Subject, Wake};

/// How long either thread may take to notice the other.
const TICK: Duration = Duration::from_millis(100);
/// A snapshot visits every live block. With millions, it may take one part in this many of the time.
const REST: u32 = 10;

/// Watch the sites live, in the terminal
#[derive(clap::Args)]
pub struct Args {
    /// Time between updates: 2, 0.5, 1m
    #[arg(default_value = "2", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    interval: Duration,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    ignore: IgnoreArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (plan, ignore) = (args.trace.resolve(false)?, args.ignore.resolve()?);
    ensure!(
        !matches!(plan.subject, Subject::Command { .. }),
        "top cannot share its terminal with a command; start that elsewhere, and use -p or --name"
    );
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal (over ssh, add -t); without one, use memleak -p PID"
    );
    ensure!(
        !(args.trace.target.verbose && io::stderr().is_terminal()),
        "-v would write over the screen; add 2>FILE"
    );
    // Before the session, so that the screen's child process inherits none of its memory.
    let screen = Screen::open().context("cannot take over the terminal")?;
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let display = scope.spawn(|| display(screen, receiver));
        let closed = || display.is_finished();
        let traced = Session::start(plan).and_then(|session| {
            follow(session, args.interval, closed, &sender, |snapshot| ignore.mark(snapshot))
        });
        drop(sender);
        let shown = display.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        traced.and(shown.context("the terminal failed"))
    })?;
    Ok(Outcome::Done)
}

/// Sends snapshots until the screen is closed or a signal ends the run.
fn follow(
    mut session: Session,
    interval: Duration,
    closed: impl Fn() -> bool,
    sender: &Sender<Arc<Snapshot>>,
    mark: impl Fn(&mut Snapshot),
) -> Result<()> {
    let (mut due, mut first) = (Instant::now(), true);
    while !closed() {
        let wake = session.wait(due.min(Instant::now() + TICK));
        let woke = Instant::now();
        match wake {
            Wake::Interrupted => return Ok(()),
            Wake::Deadline if woke < due => continue,
            _ => {}
        }
        let mut snapshot = session.snapshot()?;
        mark(&mut snapshot);
        let gone = wake == Wake::TargetGone || snapshot.target_exited();
        if sender.send(snapshot.into()).is_err() || gone {
            break;
        }
        // The first has to load the symbols, which says nothing of the next.
        let rest = if first { Duration::ZERO } else { woke.elapsed() * REST };
        (due, first) = (woke + interval.max(rest), false);
    }
    drop(session);
    // The last figures stay until they are dismissed.
    while !closed() && session::pause(Instant::now() + TICK) != Wake::Interrupted {}
    Ok(())
}

fn display(mut screen: Screen, snapshots: Receiver<Arc<Snapshot>>) -> io::Result<()> {
    let mut top = Top::default();
    let mut changed = true;
    loop {
        if std::mem::take(&mut changed) {
            screen.draw(|frame| top.draw(frame))?;
        }
        if event::poll(TICK)? {
            changed = true;
            if let Event::Key(key) = event::read()? {
                match top.press(key) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Save) => top.say(save(top.snapshot())),
                    Some(Request::Redraw) => screen.clear()?,
                    None => {}
                }
            }
        }
        match snapshots.try_recv() {
            Ok(snapshot) => {
                top.show(snapshot);
                changed = true;
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Ok(()),
        }
    }
}

/// Returns what to tell the user.
fn save(snapshot: &Snapshot) -> String {
    if snapshot.views().next().is_none() {
        return "There is nothing to save yet.".into();
    }
    let target = snapshot.target.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!(
        "memleak-{target}-{}.json.gz",
        snapshot.window.end().strftime("%Y%m%dT%H%M%S%.3fZ")
    );
    match OutputArgs::to_file(name.clone().into())
        .resolve()
        .and_then(|output| output.only(snapshot))
    {
        Ok(()) => format!("Saved {name}"),
        Err(error) => format!("{error:#}"),
    }
}
