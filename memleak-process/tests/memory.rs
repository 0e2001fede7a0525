//! Reading a live process.

mod harness;

use harness::Target;
use memleak_process::memory::{Memory, Window};

#[test]
fn reading_pages_nothing_in() {
    let mut target = Target::start("pages.c", &[]);
    target.ask("addresses");
    let [mapping, constant] = target.ask("addresses")[..] else { panic!() };
    let footprint = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", target.pid())).unwrap();
        let lines = status.lines().filter(|l| l.starts_with("VmRSS") || l.starts_with("VmPTE"));
        lines.collect::<String>()
    };
    let before = footprint();
    let memory: &dyn Memory = &target.memory();
    let (range, mut found, mut resident) = (mapping..mapping + (64 << 20), Vec::new(), Vec::new());
    Window::new(memory, Window::STREAMING).runs(range.clone(), |at, words| {
        found.extend(words.iter().position(|&word| word == 42).map(|i| at + i as u64 * 8));
    });
    memory.resident(range, |run| resident.push(run.start));
    assert_eq!((found, resident), (vec![mapping + (32 << 20)], vec![mapping + (32 << 20)]));
    assert_eq!(memory.word(constant), 7);
    assert_eq!(memory.read(u64::MAX - 3, &mut [1; 16]), 16);
    assert_eq!(footprint(), before);
}
