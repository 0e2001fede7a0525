//! The reader of core files, on made-up ones. Real ones are in the end-to-end tests.
//! `MEMLEAK_FUZZ_CASES` asks for more damaged cores than the few that are read by default.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use memleak_process::heap::{Totals, walkers};
use memleak_process::memory::core_file::{CoreMemory, Problem};
use memleak_process::memory::{MAX_ADDRESS, Memory, PAGE, Page, RegionKind};
use object::elf;
use tempfile::NamedTempFile;
use zerocopy::IntoBytes;

const PROGRAM: u64 = 0x40_0000;
const HEAP: u64 = 0x100_0000;
const SHARED: u64 = 0x200_0000;
const STACK: u64 = 0x7fff_0000_0000;
const THREAD_POINTER: u64 = 0x7000_1230;
/// Where the memory starts in the file.
const DATA: usize = 4096;

fn note(kind: u32, words: &[u64], text: &[u8]) -> Vec<u8> {
    let head = [5, (words.as_bytes().len() + text.len()) as u32, kind];
    let mut note = [head.as_bytes(), b"CORE\0\0\0\0", words.as_bytes(), text].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// A process with a second thread, which crashed; three pages of heap, of which the middle one is
/// unused; a page of shared memory; and a page of stack.
fn core(machine: u16) -> Vec<u8> {
    let mut notes = Vec::new();
    for tid in [43, 42] {
        let mut status = [0; 49];
        status[4] = tid;
        if machine == elf::EM_AARCH64 {
            status[14 + 31] = STACK + tid;
            notes.extend(note(elf::NT_PRSTATUS, &status, b""));
            notes.extend(note(elf::NT_ARM_TLS, &[THREAD_POINTER + tid], b""));
        } else {
            (status[14 + 19], status[14 + 21]) = (STACK + tid, THREAD_POINTER + tid);
            notes.extend(note(elf::NT_PRSTATUS, &status[..42], b""));
        }
    }
    let names = format!("{:\0<16}{:\0<80}", "gateway", "gateway --port 1 ");
    notes.extend(note(elf::NT_PRPSINFO, &[0, 0, 0, 42, 0], names.as_bytes()));
    notes.extend(note(elf::NT_AUXV, &[libc::AT_ENTRY, PROGRAM, libc::AT_RANDOM, STACK], b""));
    let files = [2, PAGE, PROGRAM, PROGRAM + PAGE, 0, SHARED, SHARED + PAGE, 0];
    notes.extend(note(elf::NT_FILE, &files, b"/nonexistent/gateway\0/memfd:pool (deleted)\0"));

    let kind = u64::from(elf::ET_CORE) | u64::from(machine) << 16 | 1 << 32;
    let mut words = vec![0x01_0102_464c_457f, 0, kind, 0, 64, 0, 64 << 32 | 56 << 48, 4];
    words.extend([elf::PT_NOTE.into(), 64 + 4 * 56, 0, 0, notes.len() as u64, 0, 4]);
    let mut offset = DATA as u64;
    for (address, bytes) in [(HEAP, 3 * PAGE), (SHARED, PAGE), (STACK, PAGE)] {
        words.extend([u64::from(elf::PT_LOAD) | 6 << 32, offset, address, 0, bytes, bytes, PAGE]);
        offset += bytes;
    }
    let mut file = [words.as_bytes(), &notes].concat();
    file.resize(DATA, 0);
    file.extend([1, 0, 3, 4, 5].into_iter().flat_map(|byte| [byte; PAGE as usize]));
    file
}

fn open(bytes: &[u8]) -> anyhow::Result<CoreMemory> {
    let file = NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    CoreMemory::open(file.path(), None)
}

fn pages(core: &CoreMemory) -> Vec<(u64, u64, Page)> {
    let mut pages = Vec::new();
    core.pages(0..u64::MAX, &mut |run, page| pages.push((run.start, run.end - run.start, page)));
    pages
}

#[test]
fn both_machines_cores_are_read() {
    for machine in [elf::EM_X86_64, elf::EM_AARCH64] {
        let core = open(&core(machine)).unwrap();
        assert_eq!((core.pid, &*core.name, &*core.command), (42, "gateway", "gateway --port 1"));
        let threads: Vec<_> =
            core.threads().iter().map(|t| (t.tid, t.stack_pointer, t.thread_pointer)).collect();
        let thread = |tid| (tid as u32, Some(STACK + tid), Some(THREAD_POINTER + tid));
        assert_eq!(threads, [thread(42), thread(43)]);
        let path = "/nonexistent/gateway".into();
        assert_eq!(core.problems, [Problem::MissingFile { path, is_executable: true }]);

        use RegionKind::{Anonymous, File, MainStack, SharedMemory};
        let regions: Vec<_> =
            core.regions().iter().map(|r| (r.kind, r.resident_bytes / PAGE)).collect();
        assert_eq!(regions, [(File, 0), (Anonymous, 2), (SharedMemory, 1), (MainStack, 1)]);
        assert_eq!(
            pages(&core),
            [HEAP, HEAP + 2 * PAGE, STACK].map(|at| (at, PAGE, Page::Resident))
        );
        let mut bytes = [9; 4];
        assert_eq!((core.read(HEAP + 3 * PAGE - 1, &mut bytes), bytes), (3, [3, 0, 0, 0]));
        assert_eq!((core.read(SHARED, &mut bytes), bytes), (4, [0; 4]));
        assert_eq!(core.read(PROGRAM, &mut bytes), 4);
    }
}

#[test]
fn what_is_cut_off_is_missing() {
    let core = open(&core(elf::EM_X86_64)[..DATA + 5000]).unwrap();
    assert_eq!(core.problems[0], Problem::CutOff { missing_bytes: 5 * PAGE - 5000 });
    let missing = [(HEAP + PAGE, 2 * PAGE, Page::Missing), (STACK, PAGE, Page::Missing)];
    assert_eq!(pages(&core), [(HEAP, PAGE, Page::Resident), missing[0], missing[1]]);
    let mut bytes = [9; 4];
    assert_eq!((core.read(HEAP + PAGE - 2, &mut bytes), bytes), (2, [1, 1, 0, 0]));
}

#[test]
fn what_is_no_core_is_refused_with_the_cause_and_the_fix() {
    let changed = |index: usize, byte| {
        let mut bytes = core(elf::EM_X86_64);
        bytes[index] = byte;
        bytes
    };
    let cases: [(&[u8], &str); 11] = [
        (b"", "it is empty; check `ulimit -c`"),
        (b"hello", "it is not a core file; `gcore PID`"),
        (b"\x28\xb5\x2f\xfd....", "compressed with zstd; unpack it with `zstd -d`"),
        (b"\x04\x22\x4d\x18....", "compressed with lz4"),
        (b"\x1f\x8b\x08", "compressed with gzip"),
        (b"ProblemType: Crash\n", "apport-unpack"),
        (b"\x7fELF", "ends or is damaged"),
        (&core(elf::EM_X86_64)[..100], "ends or is damaged"),
        (&changed(4, 1), "32-bit"),
        (&changed(16, 3), "a program or a library"),
        (&changed(18, 21), "other than x86-64 and arm64"),
    ];
    for (bytes, mention) in cases {
        let error = format!("{:#}", open(bytes).err().unwrap());
        assert!(error.starts_with("cannot read the core") && error.contains(mention), "{error}");
    }
    let folder = tempfile::tempdir().unwrap();
    let error =
        |core, executable| format!("{:#}", CoreMemory::open(core, executable).err().unwrap());
    assert!(error(folder.path(), None).contains("not a regular file"));
    assert!(error(folder.path(), Some(Path::new("/nonexistent"))).contains("the executable"));
}

#[test]
fn a_damaged_core_keeps_the_promises_of_memory() {
    let cases = std::env::var("MEMLEAK_FUZZ_CASES").map_or(1000, |cases| cases.parse().unwrap());
    let program = fs::read(std::env::current_exe().unwrap()).unwrap();
    let mut opened = 0;
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = core(if rng.bool() { elf::EM_X86_64 } else { elf::EM_AARCH64 });
        // A read-only ELF header in place of the heap, as a mapped file has.
        if rng.bool() {
            bytes[DATA..][..4096].copy_from_slice(&program[..4096]);
            bytes[64 + 56 + 4] = 4;
        }
        for _ in 0..rng.u8(1..8) {
            let at = [rng.usize(2..36) * 8, rng.usize(72..400) * 4, DATA + rng.usize(..100) * 8]
                [rng.usize(..3)];
            let word = bytes[at..].first_chunk_mut().unwrap();
            let old = u64::from_le_bytes(*word);
            let new = [
                0,
                u64::MAX << rng.u32(..64),
                old ^ 1 << rng.u32(..64),
                HEAP,
                old.wrapping_add(PAGE),
            ];
            *word = new[rng.usize(..new.len())].to_le_bytes();
        }
        if rng.u8(..4) == 0 {
            let max = if rng.bool() { DATA } else { bytes.len() };
            bytes.truncate(rng.usize(..max));
        }
        if let Ok(core) = open(&bytes) {
            opened += 1;
            assert_promises(&core, seed);
        }
    }
    assert!(opened > cases / 2, "only {opened} were opened");
}

fn assert_promises(core: &CoreMemory, seed: u64) {
    let mut end = 0;
    for region in core.regions() {
        let range = region.range.clone();
        assert!(
            end <= range.start && range.start < range.end && range.end <= MAX_ADDRESS,
            "seed {seed}"
        );
        assert!((range.start | range.end).is_multiple_of(PAGE), "seed {seed}");
        let (mut at, mut written) = (range.start, 0);
        core.pages(range.clone(), &mut |run, _| {
            assert!(at <= run.start && run.start < run.end && run.end <= range.end, "seed {seed}");
            (at, written) = (run.end, written + run.end - run.start);
        });
        let expected = region.resident_bytes + region.missing_bytes;
        assert_eq!(written, if region.is_private() { expected } else { 0 }, "seed {seed}");
        for address in [range.start.wrapping_sub(100), range.end - 100, u64::MAX - 100] {
            assert!(core.read(address, &mut [0; 5000]) <= 5000);
        }
        end = range.end;
    }
    assert!(core.problems.iter().all(|problem| !problem.to_string().is_empty()));
    for mut walker in walkers().into_iter().filter(|walker| walker.name() != "glibc") {
        if walker.recognise(core) {
            walker.walk(core, &mut Totals::default());
        }
    }
}
