//! Tells whether a process runs a language runtime that keeps its own heap.

use std::fs::File;
use std::path::Path;

use object::{Object, ReadCache};

use super::usage::{read_lossy, through_live_thread};
use crate::snapshot::Runtime;

pub fn detect(pid: u32) -> Option<Runtime> {
    through_live_thread(pid, |directory| {
        let maps = read_lossy(&directory.join("maps")).filter(|maps| !maps.is_empty())?;
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        let named = code.filter_map(|line| Runtime::of_module(&line[line.find('/')?..])).next();
        Some(named.or_else(|| is_go(&directory.join("exe")).then_some(Runtime::Go)))
    })?
}

/// Go's linker leaves this section even in a stripped program.
fn is_go(program: &Path) -> bool {
    File::open(program).map(ReadCache::new).is_ok_and(|file| {
        object::File::parse(&file).is_ok_and(|elf| elf.section_by_name(".go.buildinfo").is_some())
    })
}
