//! `memleak -p PID`: attach, and report at intervals.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memleak_common::event::{Call, CallKind};
use memleak_common::stack::View;
use memleak_report::model::Snapshot;
use memleak_report::units::{
    self, parse_milliseconds, parse_positive_duration, parse_size, printable,
};

use super::ignore::IgnoreArgs;
use super::inspect::InspectArgs;
use super::output::OutputArgs;
use super::trace::TraceArgs;
use super::{Outcome, was_read};
use crate::session::{Session, Subject, Trace, Wake};

/// How long a streamed call may wait to be printed.
const STREAM_DELAY: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// Time between reports: 90, 0.5, 10m
    #[arg(default_value = "5", value_parser = parse_positive_duration, allow_negative_numbers = true)]
    interval: Duration,
    /// Exit after this many reports
    #[arg(value_parser = clap::value_parser!(u64).range(1..), allow_negative_numbers = true)]
    count: Option<u64>,

    #[command(flatten)]
    trace: TraceArgs,
    /// In text, leave out blocks younger than this; a bare number is milliseconds
    #[arg(short, long, value_name = "MS", default_value = "500", value_parser = parse_milliseconds, help_heading = "Output")]
    older: Duration,
    /// List each site's blocks, with address and size
    #[arg(short = 'a', long, help_heading = "Output")]
    show_allocs: bool,
    /// Print each allocation and free as it happens
    #[arg(short = 't', long = "trace", help_heading = "Output")]
    stream: bool,
    /// Exit with 1 if the last report holds more than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Output")]
    fail_above: Option<u64>,
    #[command(flatten)]
    ignore: IgnoreArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    inspect: InspectArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (mut output, ignore) = (args.output.resolve()?, args.ignore.resolve()?);
    let mut plan = args.trace.resolve(output.machine_stdout())?;
    args.inspect.check(&plan)?;
    let has_calls = plan.settings.wants(View::Heap) || plan.settings.wants(View::Kernel);
    ensure!(has_calls || !args.stream, "-t prints heap calls; add heap to --mode");
    (plan.older, plan.list_blocks, plan.settings.stream_calls) =
        (args.older, args.show_allocs, args.stream);
    plan.needs_sites = args.fail_above.is_some();

    let mut stream = args.stream.then(|| -> BufWriter<Box<dyn Write>> {
        BufWriter::new(if output.machine_stdout() {
            Box::new(io::stderr())
        } else {
            Box::new(io::stdout())
        })
    });
    // When the reader goes, a run that ends by itself goes on to the report that its status is of.
    let outlasts_reader = args.fail_above.is_some()
        && (args.count.is_some() || matches!(plan.subject, Subject::Command { .. }));
    let mut session = Session::start(plan)?;
    let _ = writeln!(io::stderr(), "{} Ctrl-C ends it.", session.attached_line());

    let (mut reports, mut deadline) = (0, Instant::now() + args.interval);
    let last = loop {
        let wake = match &mut stream {
            Some(calls) => match stream_until(&mut session, deadline, calls)? {
                Some(wake) => wake,
                None if outlasts_reader => {
                    stream = None;
                    continue;
                }
                None => Wake::Interrupted,
            },
            None => session.wait(deadline),
        };
        let woke = Instant::now();
        let mut snapshot = session.snapshot()?;
        args.inspect.apply(&session, &mut snapshot)?;
        ignore.mark(&mut snapshot);
        reports += 1;
        if matches!(wake, Wake::Interrupted | Wake::TargetGone)
            || snapshot.target_exited()
            || args.count == Some(reports)
        {
            break snapshot;
        }
        output.emit(&snapshot)?;
        if output.is_closed() && !outlasts_reader {
            break snapshot;
        }
        // Intervals keep their beat, unless a report was asked for or has overrun the next.
        deadline = Some(deadline + args.interval)
            .filter(|&next| wake == Wake::Deadline && next > woke)
            .unwrap_or(woke + args.interval);
    };
    // The probes go first, in case the output blocks.
    drop(session);
    output.emit(&last)?;
    output.finish()?;
    Ok(args.fail_above.map_or(Outcome::Done, |most| check_limit(&last, most)))
}

/// `None` if the reader has gone.
fn stream_until(
    session: &mut Session,
    deadline: Instant,
    stream: &mut impl Write,
) -> io::Result<Option<Wake>> {
    loop {
        let wake = session.wait(deadline.min(Instant::now() + STREAM_DELAY));
        // Bounded, since a busy target makes calls faster than they can be printed.
        let batches = std::iter::from_fn(|| session.trace().map(Trace::take_calls));
        let mut calls = batches.take_while(|calls| !calls.is_empty()).take(64).flatten();
        let printed = calls.try_for_each(|call| print_call(stream, &call));
        if !was_read(printed.and_then(|()| stream.flush()))? {
            return Ok(None);
        }
        if wake != Wake::Deadline || Instant::now() >= deadline {
            return Ok(Some(wake));
        }
    }
}

fn print_call(stream: &mut impl Write, call: &Call) -> io::Result<()> {
    let Call { pid, tid, address, size, .. } = call;
    let verb = if call.kind == CallKind::Freed { "free " } else { "alloc" };
    let name = String::from_utf8_lossy(
        call.thread_name.split(|&byte| byte == 0).next().unwrap_or_default(),
    );
    writeln!(
        stream,
        "{verb} {address:#x} size = {size} pid = {pid} tid = {tid} ({})",
        printable(&name)
    )
}

/// Views overlap, so each is held to the limit on its own. Ignored sites do not count.
fn check_limit(snapshot: &Snapshot, most: u64) -> Outcome {
    let held = snapshot.views().map(|(kind, view)| {
        (
            view.sites
                .iter()
                .filter(|site| !site.judgement.ignored)
                .map(|site| site.bytes)
                .sum::<u64>(),
            kind,
        )
    });
    let Some((bytes, kind)) = held.max().filter(|&(bytes, _)| bytes > most) else {
        return Outcome::Done;
    };
    let (bytes, most) = (units::count(bytes), units::count(most));
    let _ = writeln!(
        io::stderr(),
        "memleak: the {} view holds {bytes} bytes, above the limit of {most}",
        kind.name()
    );
    Outcome::Finding
}
