//! Counts a target once it is at rest.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use memleak_process::heap::{Census, Counter, Group, Holders, HoldersRequest, Progress};
use memleak_process::heap::{Symbol, Symbols};
use memleak_process::memory::{LiveMemory, Memory};

use super::Target;

pub fn go_on(_: Progress) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// Variables of one word.
pub struct Names<'a>(pub &'a [(u64, &'a str)]);

impl Symbols for Names<'_> {
    fn containing(&mut self, addresses: &[u64]) -> Vec<Symbol> {
        let asked = self.0.iter().filter(|(address, _)| addresses.contains(address));
        asked.map(|&(at, name)| Symbol { range: at..at + 8, name: name.into() }).collect()
    }
}

impl Target {
    /// Waits until it has so many threads and all are blocked, so their stack pointers are known.
    pub fn at_rest(&self, threads: usize) -> LiveMemory {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let memory = self.memory();
            let all = memory.threads();
            if all.len() == threads && all.iter().all(|thread| thread.stack_pointer.is_some()) {
                return self.memory();
            }
            assert!(Instant::now() < deadline, "the program's threads are {all:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

pub fn count(memory: &dyn Memory, names: &[(u64, &str)]) -> Census {
    Counter::default().count(memory, &mut Names(names), &go_on).unwrap()
}

pub fn holders(
    memory: &dyn Memory,
    names: &[(u64, &str)],
    request: HoldersRequest,
) -> (Census, Holders) {
    Counter::default().count_with_holders(memory, &mut Names(names), &go_on, request).unwrap()
}

#[track_caller]
pub fn index(census: &Census, key: &str) -> usize {
    let keys: Vec<_> = census.groups.iter().map(|group| &group.key).collect();
    keys.iter().position(|&known| known == key).unwrap_or_else(|| panic!("no {key} in {keys:?}"))
}

#[track_caller]
pub fn group<'a>(census: &'a Census, key: &str) -> &'a Group {
    &census.groups[index(census, key)]
}
