//! Whether memleak, at default flags, finds known leaks in busy programs and clears healthy ones.
//!
//! A row of [`rows::ROWS`] names a program of `tests/programs/field/`, which tells its own truth.

mod compare;
mod judge;
mod rows;
mod score;
mod subject;
mod tracer;
mod trial;

use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::compare::against_peers;
use self::rows::{ROWS, Row};
use super::Bench;
use crate::debian;

const PACKAGES: &[&str] = &[
    "default-jdk-headless",
    "gunicorn",
    "libmojolicious-perl",
    "libssl-dev",
    "php-cli",
    "python3-dev",
    "python3-django",
    "python3-flask",
    "redis-tools",
    "ruby",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Options of the topic `field`")]
pub struct Options {
    /// The rows to run, separated by commas; a `*` at either end stands for any text [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    rows: Vec<String>,
    /// The seed of each row's first run; further runs count up from it
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
    /// Runs of each row [default: 1, or 10 with --full]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// How many runs go side by side
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    /// Cut longer time limits down to this
    #[arg(long, value_name = "SECONDS")]
    max_seconds: Option<u32>,
    /// Keep each run's last report in this folder, as ROW-SEED.json, and the first that blames falsely
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let options = &bench.field;
    let rows = choose(&options.rows)?;
    debian::install(PACKAGES)?;
    if let Some(folder) = &options.keep {
        fs::create_dir_all(folder).with_context(|| format!("--keep {}", folder.display()))?;
    }
    let runs = options.runs.unwrap_or(bench.pick(1, 10));
    let seeds = (0..runs).map(|run| options.seed.wrapping_add(run));
    let queue = Mutex::new(seeds.flat_map(|seed| rows.iter().map(move |&row| (row, seed))));
    let next = || queue.lock().expect("no job panics").next();
    let work = |job| {
        let trials = std::iter::from_fn(next).map(|(row, seed)| {
            // The harness fails by panicking, and the other rows are still worth having.
            let outcome = std::panic::catch_unwind(|| trial::run(row, seed, job, options))
                .unwrap_or_else(|_| Err(anyhow!("the harness failed")));
            match &outcome {
                Ok(outcome) => eprintln!("{}, seed {seed}: {}", row.name, outcome.remark),
                Err(error) => eprintln!("{}, seed {seed}: {error:#}", row.name),
            }
            (row.name, outcome.ok())
        });
        trials.collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let jobs: Vec<_> =
            (0..options.jobs as usize).map(|job| scope.spawn(move || work(job))).collect();
        jobs.into_iter().flat_map(|job| job.join().expect("no job panics")).collect()
    });

    let of_row = |row: &Row| {
        let own = outcomes.iter().filter(|(name, _)| *name == row.name);
        (row.name, own.filter_map(|(_, outcome)| outcome.as_ref()).collect())
    };
    let title = format!("The field, at default flags: runs of {runs}, from seed {}", options.seed);
    score::print(&title, rows.iter().copied().map(of_row));
    let failed = outcomes.iter().filter(|(_, outcome)| outcome.is_none()).count();
    ensure!(failed == 0, "{failed} runs ended in an error, and are not in the table");
    Ok(())
}

fn choose(patterns: &[String]) -> Result<Vec<&'static Row>> {
    let matches = |pattern: &str, row: &Row| {
        let text = pattern.trim_matches('*');
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => row.name.contains(text),
            (true, false) => row.name.ends_with(text),
            (false, true) => row.name.starts_with(text),
            (false, false) => row.name == text,
        }
    };
    for pattern in patterns {
        ensure!(
            ROWS.iter().any(|row| matches(pattern, row)),
            "no row is called {pattern}; the rows are {}",
            ROWS.iter().map(|row| row.name).collect::<Vec<_>>().join(", ")
        );
    }
    let is_chosen = |row: &&Row| patterns.iter().any(|pattern| matches(pattern, row));
    Ok(ROWS.iter().filter(|row| patterns.is_empty() || is_chosen(row)).collect())
}
