//! Tells whether a process runs a language runtime that keeps its own heap.

use std::fs::File;
use std::path::Path;

use memleak_report::model::Runtime;

use super::maps;
use super::usage::through_live_thread;
use crate::elf::Binary;

pub fn detect(pid: u32) -> Option<Runtime> {
    through_live_thread(pid, |directory| {
        let mappings = maps::read(directory).ok().filter(|list| !list.is_empty())?;
        let mut code = mappings.iter().filter(|it| it.executable && !it.writable && !it.shared);
        let named = code.find_map(|it| Runtime::of_module(&it.file()?.to_string_lossy()));
        Some(named.or_else(|| is_go(&directory.join("exe")).then_some(Runtime::Go)))
    })?
}

fn is_go(program: &Path) -> bool {
    File::open(program).ok().and_then(|file| Binary::open(file).ok()).is_some_and(|it| it.is_go())
}
