//! The flags of every command that traces.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use memleak_common::control::Sampling;
use memleak_common::stack::View;
use memleak_process::elf::{Pool, ProbeOptions};
use memleak_report::units::parse_size;

use super::select::SelectArgs;
use crate::bpf::{Limits, LinkKind, Settings, SyscallHooks};
use crate::overhead::Budget;
use crate::session::{Plan, Subject};

/// Which running processes to trace, and where their allocators are.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    #[command(flatten)]
    pub select: SelectArgs,

    /// Probe only the allocator in this file (a path, a file name, or "c" for libc)
    #[arg(short = 'O', long, value_name = "FILE")]
    obj: Option<PathBuf>,
    /// Probe only the allocator whose functions have this prefix, such as je_
    #[arg(short = 'S', long, value_name = "PREFIX")]
    symbols_prefix: Option<String>,
    /// Also trace your own allocator, by function and argument position: alloc=pool_get:2,free=pool_put:2
    #[arg(long, value_name = "SPEC")]
    pool: Vec<Pool>,

    /// Show diagnostics, the kernel side's too
    #[arg(short, long)]
    pub verbose: bool,
    #[arg(long, hide = true)]
    link: Option<LinkKind>,
    #[arg(long, hide = true)]
    syscall_hooks: Option<SyscallHooks>,
}

#[derive(Clone, clap::Args)]
pub struct TraceArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Launch this command and trace it from its start; no shell is run
    #[arg(
        short,
        long,
        value_name = "'CMD ARGS'",
        group = "subject",
        conflicts_with = "container",
        help_heading = "Target"
    )]
    command: Option<String>,
    /// Trace the kernel's slab and page allocators
    #[arg(long, group = "subject", conflicts_with = "container", help_heading = "Target")]
    #[arg(conflicts_with_all = ["mode", "follow", "obj", "symbols_prefix", "pool"])]
    kernel: bool,
    /// With --kernel, trace its per-CPU allocator instead
    #[arg(short = 'P', long, help_heading = "Target")]
    percpu: bool,

    #[command(flatten)]
    recording: RecordingArgs,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Tracing")]
struct RecordingArgs {
    /// What to trace, separated by commas [default: heap]
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// See every call, whatever it costs
    #[arg(long)]
    exact: bool,
    /// The CPU time that the probes may take, or "off" [default: 3%; off with -c, --exact or -s 1]
    #[arg(long, value_name = "PERCENT", value_parser = parse_overhead, conflicts_with = "kernel", allow_hyphen_values = true)]
    max_overhead: Option<Overhead>,
    /// Record about one allocation for each SIZE bytes, and every larger one
    #[arg(long, value_name = "SIZE", value_parser = parse_period, conflicts_with_all = ["exact", "sample_rate"])]
    sample_bytes: Option<u32>,
    /// Record one call in N; 1 is the same as --exact
    #[arg(short, long, value_name = "N", value_parser = within(1, 1 << 24), conflicts_with = "exact")]
    sample_rate: Option<u32>,
    /// Record only requests of at least this size
    #[arg(short = 'z', long, value_name = "SIZE", value_parser = parse_size)]
    min_size: Option<u64>,
    /// Record only requests of at most this size
    #[arg(short = 'Z', long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Whether to count the whole heap again and again, which needs no probe
    #[arg(long, value_enum, value_name = "on|off", default_value_t = Switch::On, hide_possible_values = true)]
    census: Switch,
    /// The most live blocks to keep track of
    #[arg(long, value_name = "N", value_parser = within(1, 1 << 27), default_value_t = Limits::DEFAULT.blocks)]
    max_blocks: u32,
    /// The most stacks to keep
    #[arg(long, visible_alias = "stack-storage-size", value_name = "N", value_parser = within(1, 1 << 24), default_value_t = Limits::DEFAULT.stacks)]
    max_stacks: u32,
    /// The most frames to a stack
    #[arg(long, visible_alias = "perf-max-stack-depth", value_name = "N", value_parser = within(1, 8192), default_value_t = Limits::DEFAULT.frames)]
    max_frames: u32,
    /// Accepted for bcc's sake: a missed free is always handled
    #[arg(short = 'F', long, hide_short_help = true)]
    wa_missing_free: bool,
    #[arg(long, hide = true)]
    empty_probes: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Heap,
    Mmap,
    Brk,
    Faults,
    All,
}

/// A share of a core; `None` for no limit.
#[derive(Clone, Copy)]
struct Overhead(Option<f64>);

const DEFAULT_OVERHEAD: f64 = 0.03;

fn parse_overhead(text: &str) -> Result<Overhead, String> {
    match text.trim().trim_end_matches('%').trim_end().parse::<f64>() {
        _ if text == "off" => Ok(Overhead(None)),
        Ok(percent) if (1e-6..=100.0).contains(&percent) => Ok(Overhead(Some(percent / 100.0))),
        _ => Err("expected a percentage above 0 and up to 100, such as 3%, or \"off\"".into()),
    }
}

fn parse_period(text: &str) -> Result<u32, String> {
    let bytes = u32::try_from(parse_size(text)?).ok().filter(|bytes| (1..=1 << 30).contains(bytes));
    bytes.ok_or_else(|| "expected a size from 1 byte to 1G, such as 512K".into())
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<u32> {
    RangedU64ValueParser::new().range(least..=most)
}

impl TargetArgs {
    /// A plan to trace every heap call.
    pub fn resolve(&self) -> Result<Plan> {
        let Some(selector) = self.select.selector() else {
            bail!(
                "name a process with -p PID, --name, --pidfile, --unit, --cgroup, --container or --pod; --help has examples"
            );
        };
        Ok(self.plan(Subject::Running(selector)))
    }

    pub fn plan(&self, subject: Subject) -> Plan {
        super::diagnostics::enable(self.verbose);
        let settings = Settings {
            interpreters: false,
            views: vec![View::Heap],
            follow: self.select.follow
                || matches!(&subject, Subject::Running(selector) if selector.implies_follow()),
            sizes: 0..=u64::MAX,
            limits: Limits::DEFAULT,
            probe_options: ProbeOptions {
                prefix: self.symbols_prefix.clone(),
                pools: self.pool.clone(),
                return_probes: true,
            },
            object: self.obj.clone(),
            link: self.link,
            syscall_hooks: self.syscall_hooks,
            stream_calls: false,
            percpu: false,
            empty_probes: false,
            verbose: self.verbose,
        };
        Plan {
            subject,
            settings,
            budget: Budget::EXACT,
            census: false,
            older: Duration::ZERO,
            list_blocks: false,
            needs_sites: false,
        }
    }
}

impl TraceArgs {
    /// With `divert_stdout`, a launched command's output goes to stderr.
    pub fn resolve(&self, divert_stdout: bool) -> Result<Plan> {
        let recording = &self.recording;
        ensure!(
            self.kernel || !self.percpu,
            "-P traces the kernel's per-CPU allocator; add --kernel"
        );
        let mut plan = match &self.command {
            Some(command) => {
                self.target.plan(Subject::Command { words: split(command)?, divert_stdout })
            }
            None if self.kernel => self.target.plan(Subject::Kernel),
            None if self.target.select.selector().is_none() => {
                bail!(
                    "name what to trace: -p PID, --name NAME, -c 'CMD' or --kernel; \
                     `memleak ps` shows which processes are growing, and --help has examples"
                )
            }
            None => self.target.resolve()?,
        };

        let settings = &mut plan.settings;
        if self.kernel {
            settings.views = vec![View::Kernel];
        } else if !recording.mode.is_empty() {
            settings.views = recording.mode.iter().flat_map(|mode| mode.views()).copied().collect();
        }
        settings.sizes = recording.min_size.unwrap_or(0)..=recording.max_size.unwrap_or(u64::MAX);
        ensure!(
            !settings.sizes.is_empty(),
            "--min-size is above --max-size, so nothing would be recorded; swap them"
        );
        settings.limits = Limits {
            blocks: recording.max_blocks,
            stacks: recording.max_stacks,
            frames: recording.max_frames,
        };
        (settings.percpu, settings.empty_probes) = (self.percpu, recording.empty_probes);
        let exact = recording.exact || recording.sample_rate == Some(1);
        let guarded = matches!(plan.subject, Subject::Running(_)) && !exact;
        plan.budget = recording.budget(guarded.then_some(DEFAULT_OVERHEAD));
        plan.census = recording.census == Switch::On && !self.kernel;
        Ok(plan)
    }
}

impl RecordingArgs {
    fn budget(&self, default_overhead: Option<f64>) -> Budget {
        let by_calls = self.sample_rate.filter(|&rate| rate > 1).map(Sampling::Calls);
        let by_bytes = self.sample_bytes.filter(|&bytes| bytes > 1).map(Sampling::Bytes);
        Budget {
            overhead: self.max_overhead.map_or(default_overhead, |Overhead(given)| given),
            sampling: by_calls.or(by_bytes).unwrap_or(Sampling::EveryCall),
        }
    }
}

impl Mode {
    fn views(self) -> &'static [View] {
        match self {
            Self::Heap => &[View::Heap],
            Self::Mmap => &[View::Mmap],
            Self::Brk => &[View::Brk],
            Self::Faults => &[View::Faults],
            Self::All => &[View::Heap, View::Mmap, View::Brk, View::Faults],
        }
    }
}

fn split(command: &str) -> Result<Vec<String>> {
    match shlex::split(command) {
        None => bail!(
            "-c: the command has an unclosed quote or ends in a backslash; quote it as for a shell"
        ),
        Some(words) if words.is_empty() => {
            bail!("-c: the command is empty; give a program and its arguments")
        }
        Some(words) => Ok(words),
    }
}
