//! memleak is root, and the target controls the files that it reads. Whatever is in them, or in
//! their place, memleak stays up, stays small, and shows nothing that the target could not read.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use memleak_tests::{Memleak, Program, Report, Target};
use object::{Object, ObjectSection};
use tempfile::TempDir;

const NOBODY: u32 = 65534;
const TERABYTE: u64 = 1 << 40;

/// A target without privileges, and a folder that it can read.
fn unprivileged() -> (Target, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let program = folder.path().join("mapper");
    // Not by this process: a test that forks meanwhile would keep the file open for writing.
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg(Program::new("mapper.c").build()).arg(&program).status().unwrap().success());
    (Target::start(std::process::Command::new(program).uid(NOBODY).gid(NOBODY)), folder)
}

fn make_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::from_raw_mode(0o666)).unwrap();
}

/// Traces one leak, and checks that memleak counted it and stayed small.
#[track_caller]
fn trace(target: &mut Target, command: &str) -> Report {
    let mut memleak = Memleak::attach(target.pid(), &["--exact"]);
    target.ask(command);
    let report = memleak.report();
    assert_eq!(report.heap().through("leak").totals(), (100, 1), "{report}");
    let status = procfs::process::Process::new(memleak.pid() as i32).unwrap().status().unwrap();
    assert!(status.vmhwm.unwrap() < 150 << 10, "memleak grew to {:?} KiB", status.vmhwm);
    memleak.finish();
    report
}

/// A real library, to be damaged.
struct Library(Vec<u8>);

impl Library {
    fn new() -> Self {
        Self(fs::read(Program::new("plugin.c").shared().build()).unwrap())
    }

    /// The offset of a section's header, and that of its contents.
    fn section(&self, name: &str) -> (u64, u64) {
        let elf = object::File::parse(&self.0[..]).unwrap();
        let section = elf.section_by_name(name).unwrap();
        let table = u64::from_le_bytes(self.0[40..48].try_into().unwrap());
        (table + 64 * section.index().0 as u64, section.file_range().unwrap().0)
    }

    /// Writes a copy of some length, with bytes replaced, and has the target map it.
    fn map_into(&self, target: &mut Target, path: &Path, length: u64, edits: &[(u64, &[u8])]) {
        let file = File::create(path).unwrap();
        file.write_all_at(&self.0, 0).unwrap();
        // Copies with one build id would be read only once.
        let build_id = self.section(".note.gnu.build-id").1 + 16;
        file.write_all_at(&fastrand::u64(..).to_le_bytes(), build_id).unwrap();
        edits.iter().for_each(|(offset, bytes)| file.write_all_at(bytes, *offset).unwrap());
        file.set_len(length).unwrap();
        target.ask(&format!("map {}", path.display()));
    }
}

#[test]
fn malformed_and_huge_elf_files_cost_only_their_own_frames() {
    const SH_SIZE: u64 = 32;
    let (mut target, folder) = unprivileged();
    let library = Library::new();
    let (whole, huge) = (library.0.len() as u64, (TERABYTE / 2).to_le_bytes());
    let size_of = |section| library.section(section).0 + SH_SIZE;
    let cases: [(_, _, (_, &[u8]), _); 7] = [
        ("text", whole, (0, b"#!/b"), "not an ELF file"),
        ("cut", 100, (0, b""), "cut short"),
        ("narrow", whole, (4, &[1]), "32-bit"),
        ("headers", whole, (56, &[0xff, 0xff]), "too many program headers"),
        ("unwind", TERABYTE, (size_of(".eh_frame"), &huge), "unwind data is over 32 MiB"),
        ("symbols", TERABYTE, (size_of(".symtab"), &huge), "symbol table is over the limit"),
        ("strings", TERABYTE, (size_of(".strtab"), &huge), "symbol table is over the limit"),
    ];
    for (name, length, edit, _) in cases {
        library.map_into(&mut target, &folder.path().join(name), length, &[edit]);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..8 {
        let start = library.section(".eh_frame").1;
        let noise = [(); 6].map(|()| (start + random.u64(..160), [random.u8(..)]));
        let edits = noise.each_ref().map(|(offset, byte)| (*offset, &byte[..]));
        library.map_into(&mut target, &folder.path().join(format!("noise{index}")), whole, &edits);
    }

    let report = trace(&mut target, "leak");
    assert!(!report.heap().through("leak").only().truncated(), "{report}");
    let doctor = Memleak::run(&["doctor", "-p", &target.pid().to_string()]);
    assert_eq!(doctor.code, Some(0), "{}", doctor.stderr);
    for (name, .., reason) in cases {
        let explains = |line: &str| line.contains(&format!("/{name}")) && line.contains(reason);
        assert!(report.notes().into_iter().any(explains), "{name}: {:#?}", report.notes());
        assert!(doctor.stdout.lines().any(explains), "{name}: {}", doctor.stdout);
    }
}

#[test]
fn a_files_name_reaches_the_terminal_without_its_control_characters() {
    let (mut target, folder) = unprivileged();
    Library::new().map_into(&mut target, &folder.path().join("evil\x1b[2J\x07"), 100, &[]);
    let pid = target.pid().to_string();
    for arguments in [&["doctor", "-p", &pid][..], &["-p", &pid, "0.1", "1"]] {
        let ended = Memleak::run(arguments);
        let output = ended.stdout + &ended.stderr;
        assert!(output.contains("evil") && !output.contains(['\x1b', '\x07']), "{output:?}");
    }
}

/// The path of a target's perf map, which is removed when this is dropped.
struct PerfMap(PathBuf);

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Whether the JIT's frame gets the name in a line that `plant` puts somewhere, given the perf
/// map's path, a spare path and the line.
fn is_named(plant: impl FnOnce(&Path, &Path, &str)) -> bool {
    let (mut target, folder) = unprivileged();
    let line = format!("{:x} 100 planted_name\n", target.ask("compile"));
    let map = PerfMap(format!("/tmp/perf-{}.map", target.pid()).into());
    let _ = fs::remove_file(&map.0);
    plant(&map.0, &folder.path().join("spare"), &line);
    let report = trace(&mut target, "leak_from_jit");
    report.heap().through("leak").only().names().contains(&"planted_name")
}

#[test]
fn of_a_huge_perf_map_the_end_is_read() {
    assert!(is_named(|map, _, line| {
        File::create(map).unwrap().write_all_at(format!("\n{line}").as_bytes(), TERABYTE).unwrap();
    }));
}

#[test]
fn a_fifo_in_place_of_the_perf_map_is_passed_over() {
    assert!(!is_named(|map, _, _| make_fifo(map)));
}

#[test]
fn a_perf_map_does_not_lead_to_a_file_that_the_target_cannot_read() {
    assert!(!is_named(|map, secret, line| {
        fs::write(secret, line).unwrap();
        fs::set_permissions(secret, Permissions::from_mode(0o600)).unwrap();
        symlink(secret, map).unwrap();
    }));
}

#[test]
fn a_perf_map_that_another_user_wrote_is_not_believed() {
    assert!(!is_named(|map, _, line| {
        fs::write(map, line).unwrap();
        chown(map, Some(NOBODY - 1), None).unwrap();
    }));
}

#[test]
fn a_pidfile_that_is_huge_a_fifo_or_a_symlink_gets_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let [huge, fifo, link, secret] =
        ["huge", "fifo", "link", "secret"].map(|it| folder.path().join(it));
    File::create(&huge).unwrap().set_len(TERABYTE).unwrap();
    make_fifo(&fifo);
    fs::write(&secret, "password\n").unwrap();
    symlink(&secret, &link).unwrap();
    for (path, reason) in [
        (huge, "does not begin with a PID"),
        (secret, "does not begin with a PID"),
        (fifo, "not a regular file"),
        (link, "not a regular file"),
    ] {
        let ended = Memleak::run(&["--pidfile", path.to_str().unwrap()]);
        let message = ended.stderr;
        assert_eq!((ended.code, message.lines().count()), (Some(2), 1), "{message}");
        assert!(message.contains(reason) && !message.contains("password"), "{message}");
    }
}
