//! `cargo xtask bench`: measures the release binary and prints Markdown tables.
//!
//! A topic is a file with a `run(&Bench)`, listed in [`TOPICS`]. It drives memleak with the tests'
//! harness, takes its figures from [`Bench::alternate`], and prints them in a [`table::Table`].

mod attach;
mod census;
mod endurance;
mod excess;
mod field;
mod load;
mod pairs;
mod peers;
mod ps;
mod regions;
mod render;
mod reports;
mod samples;
mod sampling;
mod scan;
mod servers;
mod table;
mod trend;
mod twins;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, panic};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use memleak_tests::workspace::{BINARY_VARIABLE, CACHE_VARIABLE};
use procfs::Current;

use self::samples::Samples;
use crate::product::Product;
use crate::shell::{self, Run};
use crate::{debian, paths, test};

type Topic = (&'static str, fn(&Bench) -> Result<()>);

const TOPICS: &[Topic] = &[
    ("pairs", pairs::against_bcc),
    ("allocators", pairs::by_allocator),
    ("attach", attach::run),
    ("reports", reports::run),
    ("render", render::run),
    ("servers", servers::run),
    ("twins", twins::run),
    ("regions", regions::run),
    ("field", field::run),
    ("field-peers", field::against_peers),
    ("sampling", sampling::run),
    ("endurance", endurance::run),
    ("census", census::run),
    ("scan", scan::run),
    ("trend", trend::run),
    ("ps", ps::run),
];

/// Measures what memleak costs, against its targets.
#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(TOPICS.iter().map(|topic| topic.0)))]
    topics: Vec<String>,
    /// More rounds and the large cases, for figures worth quoting
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    product: Product,
    #[command(flatten)]
    field: field::Options,
}

/// How thorough this run is.
pub struct Bench {
    pub full: bool,
    field: field::Options,
}

impl Bench {
    /// `quick` by default, `full` with `--full`.
    pub fn pick<T>(&self, quick: T, full: T) -> T {
        if self.full { full } else { quick }
    }

    /// Measures every variant in turn, round after round, so that a change in the machine's speed
    /// hits them all alike. A run gives `N` figures; the result has them for each variant.
    pub fn alternate<V, const N: usize>(
        &self,
        variants: &[V],
        measure: impl FnMut(&V) -> Result<[f64; N]>,
    ) -> Result<Vec<[Samples; N]>> {
        alternate(self.rounds(), variants, measure)
    }

    fn rounds(&self) -> usize {
        self.pick(3, 5)
    }
}

/// [`Bench::alternate`], for figures that need a number of `rounds` of their own.
pub fn alternate<V, const N: usize>(
    rounds: usize,
    variants: &[V],
    mut measure: impl FnMut(&V) -> Result<[f64; N]>,
) -> Result<Vec<[Samples; N]>> {
    let mut results = vec![std::array::from_fn(|_| Samples::default()); variants.len()];
    for _ in 0..rounds {
        for (variant, result) in variants.iter().zip(&mut results) {
            for (samples, figure) in result.iter_mut().zip(measure(variant)?) {
                samples.push(figure);
            }
        }
    }
    Ok(results)
}

pub fn run(args: Args) -> Result<()> {
    debian::install(test::PACKAGES)?;
    let binary = args.product.path()?;
    if !shell::is_root() {
        return Err(rerun_as_root(binary).into());
    }
    // SAFETY: no other thread has been started.
    unsafe { env::set_var(BINARY_VARIABLE, binary) };

    let bench = Bench { full: args.full, field: args.field };
    println!("{}\n", machine()?);
    println!("A figure is the median of its runs, ± half their range.");
    println!("Unless a table says otherwise there are {}, and they alternate.", bench.rounds());
    let mut failed = Vec::new();
    for &(name, topic) in TOPICS {
        if args.topics.is_empty() || args.topics.iter().any(|asked| asked == name) {
            shell::announce(&format!("Measuring {name}"));
            // The harness fails by panicking, and the other topics are still worth having.
            let outcome = panic::catch_unwind(|| topic(&bench));
            if !outcome.is_ok_and(|result| result.inspect_err(|e| eprintln!("{e:#}")).is_ok()) {
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}

/// Returns only if that fails. Root keeps its programs in its own cache, out of the checkout.
fn rerun_as_root(binary: PathBuf) -> std::io::Error {
    let xtask = match env::current_exe() {
        Ok(xtask) => xtask,
        Err(error) => return error,
    };
    let is_named = env::args().any(|arg| arg.starts_with("--binary"));
    shell::as_root("env")
        .arg(format!("{CACHE_VARIABLE}=/var/cache/memleak-bench"))
        .arg(xtask)
        .args(env::args_os().skip(1))
        .args((!is_named).then(|| format!("--binary={}", binary.display())))
        .exec()
}

fn machine() -> Result<String> {
    let cpus = procfs::CpuInfo::current()?;
    let commit = std::process::Command::new("git")
        .args(["describe", "--always", "--dirty"])
        .current_dir(paths::root())
        .read();
    Ok(format!(
        "{} cores of {}, Linux {}, commit {}.",
        cpus.num_cores(),
        cpus.model_name(0).unwrap_or(env::consts::ARCH),
        rustix::system::uname().release().to_string_lossy(),
        commit.as_deref().unwrap_or("unknown"),
    ))
}

/// What `work` returns, and the seconds that it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    let value = work();
    (value, start.elapsed().as_secs_f64())
}
