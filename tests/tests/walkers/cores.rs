//! Cores that the kernel and gcore write of a process whose live memory is known.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_process::heap::Totals;
use memleak_process::memory::core_file::{CoreMemory, Problem};
use memleak_process::memory::{LiveMemory, Memory, Region, RegionKind};
use memleak_tests::{Program, Target};
use tempfile::TempDir;

use crate::allocator::{Allocator, JEMALLOC, TCMALLOC, assert_within};

/// A process with two threads, run from a copy of its program.
struct Subject {
    target: Target,
    program: PathBuf,
    heap: &'static str,
    totals: Totals,
    regions: Vec<Region>,
    /// The program's first code.
    code: (u64, [u64; 8]),
    folder: TempDir,
}

impl Subject {
    fn start(allocator: Allocator) -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("subject");
        // By another process: a fork of ours could hold the copy open, and so make it busy.
        let copied =
            Command::new("cp").arg(allocator.command().get_program()).arg(&program).status();
        assert!(copied.unwrap().success());
        let mut target =
            Target::start(Command::new(&program).arg("an argument").current_dir(&folder));
        for command in ["mix 20000", "plant 2 3000000", "thin-in-thread 3", "thin 5"] {
            target.ask(command);
        }
        let memory: &dyn Memory = &LiveMemory::open(target.pid()).unwrap();
        let regions = memory.regions().to_vec();
        let code = regions.iter().find(|r| r.executable && r.path == program).unwrap().range.start;
        let (totals, code) =
            (Totals::of(allocator.heap, memory).unwrap(), (code, memory.words(code)));
        Self { target, program, heap: allocator.heap, totals, regions, code, folder }
    }

    fn kernel_core(&mut self) -> PathBuf {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        assert!(
            pattern.starts_with("core") && !pattern.contains('/'),
            "this test needs cores in the working directory: sysctl kernel.core_pattern=core"
        );
        self.target.send("dump");
        self.target.wait();
        self.find_core()
    }

    fn gcore(&self) -> PathBuf {
        let mut gcore = Command::new("gcore");
        gcore
            .arg(self.target.pid().to_string())
            .current_dir(&self.folder)
            .env("DEBUGINFOD_URLS", "");
        let output = gcore.output().expect("this test needs gcore, which comes with gdb");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.find_core()
    }

    fn find_core(&self) -> PathBuf {
        let mut paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| *path != self.program).expect("a core file")
    }

    #[track_caller]
    fn assert_same_heap(&self, core: &CoreMemory) {
        let totals = Totals::of(self.heap, core).expect("a heap");
        assert_eq!(totals.sizes, self.totals.sizes);
        assert_eq!((totals.free_bytes, totals.unread_bytes), (self.totals.free_bytes, 0));
    }

    fn has_code(&self, core: &dyn Memory) -> bool {
        assert!(core.region_at(self.code.0).is_some_and(|region| region.executable));
        core.words(self.code.0) == self.code.1
    }

    #[track_caller]
    fn assert_whole(&self, core: &CoreMemory) {
        assert_eq!(core.problems, []);
        assert_eq!((core.pid, core.name.as_str()), (self.target.pid(), "subject"));
        assert!(core.command.starts_with(self.program.to_str().unwrap()), "{}", core.command);
        assert_eq!(core.executable.as_ref(), Some(&self.program));
        assert!(core.time.elapsed().unwrap_or_default().as_secs() < 3600);
        self.assert_same_heap(core);
        assert!(self.has_code(core));

        let memory: &dyn Memory = core;
        let [main, other] = core.threads() else { panic!("{:?}", core.threads()) };
        let region = |address: Option<u64>| memory.region_at(address.unwrap()).unwrap();
        assert_eq!((main.tid, region(main.stack_pointer).kind), (core.pid, RegionKind::MainStack));
        assert_eq!(region(other.stack_pointer), region(other.thread_pointer));
        let resident = |regions: &[Region]| regions.iter().map(|r| r.resident_bytes).sum::<u64>();
        assert!(resident(core.regions()) < 2 * resident(&self.regions));
        assert!(resident(core.regions()) > self.totals.bytes * 3 / 4);
    }
}

fn cut(core: &Path, length: u64) {
    File::options().write(true).open(core).unwrap().set_len(length).unwrap();
}

pub fn counts_the_same_in_the_kernels_core(allocator: Allocator) {
    let mut subject = Subject::start(allocator);
    let core = CoreMemory::open(&subject.kernel_core(), None).unwrap();
    subject.assert_whole(&core);
}

#[test]
fn gcore_s_core_is_read_whole_and_without_its_notes() {
    let subject = Subject::start(TCMALLOC);
    let path = subject.gcore();
    subject.assert_whole(&CoreMemory::open(&path, None).unwrap());

    // gcore puts the notes last. The allocator's globals must still be found.
    let notes = {
        use object::read::elf::{ElfFile64, ProgramHeader};
        let bytes = fs::read(&path).unwrap();
        let elf = ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
        elf.elf_program_headers()[0].p_offset(object::LittleEndian)
    };
    cut(&path, notes);
    let core = CoreMemory::open(&path, Some(&subject.program)).unwrap();
    assert!(
        matches!(core.problems[..], [Problem::CutOff { .. }, Problem::NoNotes]),
        "{:?}",
        core.problems
    );
    subject.assert_same_heap(&core);
    assert!(subject.has_code(&core));
}

#[test]
fn only_the_executable_that_ran_is_used() {
    let mut subject = Subject::start(JEMALLOC);
    let path = subject.kernel_core();
    let (original, moved) = (subject.program.clone(), subject.folder.path().join("moved"));
    let other = Program::new("leak.c").build();
    let check = |given: Option<&Path>, problems: &[Problem]| {
        let core = CoreMemory::open(&path, given).unwrap();
        assert_eq!(core.problems, problems);
        assert_eq!(subject.has_code(&core), problems.is_empty());
        let region = (&core as &dyn Memory).region_at(subject.code.0).unwrap();
        assert_eq!(core.file(region), given.filter(|_| problems.is_empty()));
        subject.assert_same_heap(&core);
    };
    fs::rename(&original, &moved).unwrap();
    check(None, &[Problem::MissingFile { path: original.clone(), is_executable: true }]);
    check(Some(&moved), &[]);
    check(Some(&other), &[Problem::OtherBuild { path: other.clone(), is_executable: true }]);
    fs::copy(&other, &original).unwrap();
    check(None, &[Problem::OtherBuild { path: original.clone(), is_executable: true }]);
}

#[test]
fn a_cut_off_core_gives_what_is_left() {
    let mut subject = Subject::start(JEMALLOC);
    let path = subject.kernel_core();
    let length = fs::metadata(&path).unwrap().len();
    // The main thread's stack is at the end.
    cut(&path, length - 50_000);
    let core = CoreMemory::open(&path, None).unwrap();
    assert_eq!(core.problems, [Problem::CutOff { missing_bytes: 50_000 }]);
    assert!(core.regions().iter().any(|r| r.kind == RegionKind::MainStack && r.missing_bytes > 0));
    subject.assert_same_heap(&core);

    cut(&path, length / 2);
    let core = CoreMemory::open(&path, None).unwrap();
    let missing = core.regions().iter().map(|region| region.missing_bytes).sum();
    assert_within(1.0, "missing", missing, (length / 2) as i64);
    assert_eq!(core.threads().len(), 2);
}
