//! ELF files for the tests: Debian's own, and compiled ones.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Elf;

pub const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
pub const GLIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
pub const ARM_GLIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.so.6";
pub const MUSL: &str = "/usr/lib/x86_64-linux-musl/libc.so";
pub const ARM_GCC: &str = "aarch64-linux-gnu-gcc";

pub fn open(path: impl AsRef<Path>) -> Elf {
    let path = path.as_ref();
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    Elf::open(file).unwrap()
}

pub fn in_memory(bytes: &[u8]) -> File {
    let mut file =
        File::from(rustix::fs::memfd_create("elf", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// What a program prints, given `input`.
pub fn output(program: &str, arguments: &[&str], input: &str) -> String {
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("this test needs {program}: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?} failed");
    String::from_utf8(output.stdout).unwrap()
}

/// A file that is deleted when this is dropped.
pub struct Compiled {
    pub path: tempfile::TempPath,
    pub elf: Elf,
}

/// `language` is as for `gcc -x`, and `flags` are separated by spaces.
pub fn compile(compiler: &str, language: &str, flags: &str, source: &str) -> Compiled {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let start = ["-w", "-o", path.to_str().unwrap(), "-x", language, "-", "-x", "none"];
    output(
        compiler,
        &start.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>(),
        source,
    );
    Compiled { elf: open(&path), path }
}

impl Compiled {
    pub fn address(&self, name: &str) -> u64 {
        self.elf.find_symbols([name]).unwrap()[name].address
    }
}

/// The file as `sstrip` would leave it.
pub fn without_sections(path: impl AsRef<Path>) -> Elf {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[40..48].fill(0);
    bytes[60..64].fill(0);
    Elf::open(in_memory(&bytes)).unwrap()
}

/// The address and text of each instruction, as binutils decodes them.
pub fn disassemble(elf: &Elf, path: impl AsRef<Path>) -> Vec<(u64, String)> {
    let objdump = format!("{}-linux-gnu-objdump", elf.arch.name);
    let arguments = ["-d", "--no-show-raw-insn", path.as_ref().to_str().unwrap()];
    let instruction = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, text.to_owned()))
    };
    output(&objdump, &arguments, "").lines().filter_map(instruction).collect()
}
