//! What a core says about its process beside the memory.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::elf::{NT_ARM_TLS, NT_AUXV, NT_FILE, NT_PRPSINFO, NT_PRSTATUS};
use zerocopy::IntoBytes;

use super::header::{self, Header, MAX_MAPPINGS, Machine};
use crate::memory::Thread;

const MAX_NOTE_BYTES: u64 = 8 << 20;
const MAX_THREADS: usize = 1 << 15;
const MAX_NOTES: usize = 16 * MAX_THREADS;

#[derive(Default)]
pub struct Notes {
    pub pid: u32,
    pub name: String,
    pub command: String,
    /// The main thread first.
    pub threads: Vec<Thread>,
    /// Sorted and apart.
    pub mappings: Vec<Mapping>,
    /// An address in the executable, one in the main thread's stack, and one in the vDSO; or zeros.
    pub entry: u64,
    pub stack: u64,
    pub vdso: u64,
}

/// A mapping of a file.
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
}

impl Notes {
    /// Takes the notes up to the first damaged one. They are read one by one, because the vector
    /// registers of many threads make up hundreds of megabytes.
    pub fn read(core: &File, header: &Header) -> Self {
        let mut notes = Self::default();
        let mut at = header.notes.start;
        for _ in 0..MAX_NOTES {
            let mut head = [0u32; 3];
            if core.read_exact_at(head.as_mut_bytes(), at).is_err() {
                break;
            }
            let [name_bytes, bytes, _] = head.map(u64::from);
            let start = at + 12 + name_bytes.next_multiple_of(4);
            at = start + bytes.next_multiple_of(4);
            if name_bytes == 0 || start + bytes > header.notes.end {
                break;
            }
            let is_wanted =
                matches!(head[2], NT_PRSTATUS | NT_PRPSINFO | NT_AUXV | NT_FILE | NT_ARM_TLS);
            if is_wanted && bytes <= MAX_NOTE_BYTES {
                let mut body = vec![0; bytes as usize];
                if core.read_exact_at(&mut body, start).is_err() {
                    break;
                }
                notes.take(header.machine, head[2], &body);
            }
        }
        notes.threads.sort_by_key(|thread| thread.tid != notes.pid);
        // A core has no other thread's name.
        if let Some(main) = notes.threads.first_mut().filter(|thread| thread.tid == notes.pid) {
            main.name.clone_from(&notes.name);
        }
        notes
    }

    /// Passes over a note that is too short.
    fn take(&mut self, machine: Machine, kind: u32, body: &[u8]) -> Option<()> {
        match kind {
            NT_PRSTATUS if self.threads.len() < MAX_THREADS => {
                let (count, stack_pointer, thread_pointer) = match machine {
                    Machine::X86_64 => (27, 19, Some(21)),
                    Machine::Arm64 => (34, 31, None),
                };
                let registers: Vec<_> = words(body.get(112..112 + 8 * count)?).collect();
                self.threads.push(Thread {
                    tid: words(&body[32..]).next()? as u32,
                    name: String::new(),
                    stack_pointer: Some(registers[stack_pointer]),
                    thread_pointer: thread_pointer.map(|index| registers[index]),
                    registers,
                });
            }
            NT_ARM_TLS => self.threads.last_mut()?.thread_pointer = words(body).next(),
            NT_PRPSINFO => {
                self.command = text(body.get(56..136)?);
                self.name = text(&body[40..56]);
                self.pid = words(&body[24..]).next()? as u32;
            }
            NT_AUXV => {
                let mut words = words(body);
                while let (Some(key), Some(value)) = (words.next(), words.next()) {
                    match key {
                        libc::AT_ENTRY => self.entry = value,
                        libc::AT_RANDOM => self.stack = value,
                        libc::AT_SYSINFO_EHDR => self.vdso = value,
                        _ => {}
                    }
                }
            }
            NT_FILE => self.mappings = mappings(body)?,
            _ => {}
        }
        Some(())
    }
}

/// Their number, the unit of offsets, a start, an end and an offset for each, and then their paths.
fn mappings(body: &[u8]) -> Option<Vec<Mapping>> {
    let mut words = words(body);
    let (count, unit) =
        (words.next().filter(|&count| count <= MAX_MAPPINGS as u64)?, words.next()?);
    let paths = body.get(16 + 24 * count as usize..)?.split(|&byte| byte == 0);
    let mappings = paths.take(count as usize).filter_map(|path| {
        let (start, end, offset) = (words.next()?, words.next()?, words.next()?);
        let (range, offset) = (header::pages(start, end)?, offset.checked_mul(unit)?);
        Some(Mapping { range, offset, path: OsStr::from_bytes(path).into() })
    });
    Some(sorted(mappings.collect()))
}

pub fn sorted(mut mappings: Vec<Mapping>) -> Vec<Mapping> {
    mappings.sort_by_key(|mapping| mapping.range.start);
    mappings.dedup_by(|next, before| next.range.start < before.range.end);
    mappings
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}
