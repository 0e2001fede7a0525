//! The store: how `record` fills it, and how `report`, `diff` and `trend` read what people keep.

mod deaths;
mod identity;
mod packaged;
mod reading;
mod recording;

use std::path::{Path, PathBuf};

use memleak_tests::{Memleak, Report};

/// Every file under `directory`, in order of path.
fn files(directory: &Path) -> Vec<PathBuf> {
    let paths =
        std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

/// Those that are not drafts.
fn snapshots(directory: &Path) -> Vec<PathBuf> {
    files(directory).into_iter().filter(|path| path.extension() == Some("gz".as_ref())).collect()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Runs a command that must succeed without a word on stderr.
#[track_caller]
fn json(args: &[&str]) -> Report {
    let ended = Memleak::run(&[args, &["--format", "json"]].concat());
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{args:?}");
    Report::parse(&ended.stdout)
}
