//! Tells whether a process runs a language runtime that keeps its own heap.

use std::fs::File;
use std::path::Path;

use memleak_report::model::Runtime;

use super::usage::{read_lossy, through_live_thread};
use crate::elf::Binary;

pub fn detect(pid: u32) -> Option<Runtime> {
    through_live_thread(pid, |directory| {
        let maps = read_lossy(&directory.join("maps")).filter(|maps| !maps.is_empty())?;
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        let named = code.filter_map(|line| Runtime::of_module(&line[line.find('/')?..])).next();
        Some(named.or_else(|| is_go(&directory.join("exe")).then_some(Runtime::Go)))
    })?
}

fn is_go(program: &Path) -> bool {
    File::open(program).ok().and_then(|file| Binary::open(file).ok()).is_some_and(|it| it.is_go())
}
