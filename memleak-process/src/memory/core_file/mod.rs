//! The memory of a process, from a core file that the kernel or gcore wrote.

mod files;
mod header;
mod notes;
mod regions;
mod written;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use self::files::Files;
use self::notes::Notes;
use self::regions::Dump;
use self::written::Written;
use super::{Memory, Page, Region, RegionKind, Thread, intersection, overlapping};

pub struct CoreMemory {
    /// Zero if the core's notes are lost.
    pub pid: u32,
    /// The main thread's name; empty if the notes are lost.
    pub name: String,
    /// The first 80 bytes of the command line.
    pub command: String,
    /// When the core file was last written. A core has no date in it.
    pub time: SystemTime,
    /// The executable's path, as the process knew it.
    pub executable: Option<PathBuf>,
    pub problems: Vec<Problem>,
    core: File,
    regions: Vec<Region>,
    /// One for each region.
    dumps: Vec<Dump>,
    written: Written,
    threads: Vec<Thread>,
    files: Files,
}

/// Why a part of the process cannot be seen. The rest can.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    CutOff {
        missing_bytes: u64,
    },
    /// The names of threads and files are lost, as when a core from gcore is cut off.
    NoNotes,
    MissingFile {
        path: PathBuf,
        is_executable: bool,
    },
    /// The file at `path` is not the one that the process had mapped.
    OtherBuild {
        path: PathBuf,
        is_executable: bool,
    },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fix = |is_executable| match is_executable {
            true => "give the executable that the process ran with --exe",
            false => "read the core on the host or in the image that it came from",
        };
        match self {
            Self::CutOff { missing_bytes } => write!(
                f,
                "the core is cut off, and lacks its last {missing_bytes} bytes: check the disk's \
                 free space, `ulimit -c`, and the limits in coredump.conf"
            ),
            Self::NoNotes => write!(
                f,
                "the core's lists of threads and mapped files are lost, so names are missing: \
                 take a whole core"
            ),
            Self::MissingFile { path, is_executable } => {
                write!(
                    f,
                    "{path:?} cannot be read, so its names are missing: {}",
                    fix(*is_executable)
                )
            }
            Self::OtherBuild { path, is_executable } => {
                write!(
                    f,
                    "{path:?} is not the build in the core, and is not used: {}",
                    fix(*is_executable)
                )
            }
        }
    }
}

impl CoreMemory {
    /// `executable` stands in for the one at the path that the core names.
    pub fn open(path: &Path, executable: Option<&Path>) -> Result<Self> {
        if let Some(given) = executable {
            files::open(given).with_context(|| format!("cannot read the executable {given:?}"))?;
        }
        Self::read_from(path, executable).with_context(|| format!("cannot read the core {path:?}"))
    }

    fn read_from(path: &Path, given_executable: Option<&Path>) -> Result<Self> {
        let core = files::open(path)?;
        let metadata = core.metadata()?;
        let header = header::read(&core, metadata.len())?;
        let mut notes = Notes::read(&core, &header);
        let mut problems = Vec::new();
        if header.full_length > metadata.len() {
            problems.push(Problem::CutOff { missing_bytes: header.full_length - metadata.len() });
        }
        if notes.mappings.is_empty() {
            problems.push(Problem::NoNotes);
            notes.mappings = files::mappings_from_headers(&core, &header.segments);
        }
        let (mut regions, dumps) = regions::build(&header.segments, &notes, metadata.len());
        let written = Written::find(&core, header.is_sparse, &mut regions, &dumps)?;
        let entry = notes.entry..notes.entry.saturating_add(1);
        let executable =
            overlapping(&regions, entry).first().filter(|r| r.kind == RegionKind::File).cloned();
        let files = Files::find(
            &core,
            &mut regions,
            &dumps,
            executable.as_ref(),
            given_executable,
            &mut problems,
        );
        Ok(Self {
            pid: notes.pid,
            name: notes.name,
            command: notes.command,
            time: metadata.modified()?,
            executable: executable.map(|region| region.path),
            problems,
            core,
            regions,
            dumps,
            written,
            threads: notes.threads,
            files,
        })
    }

    /// Where the ELF file that `region` maps is on this machine, if it is the same build.
    pub fn file(&self, region: &Region) -> Option<&Path> {
        self.files.path(region)
    }

    /// The private regions in `range`, each with its part of that.
    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (&Region, &Dump, Range<u64>)> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let regions = overlapping(&self.regions, range.clone()).iter().zip(&self.dumps[first..]);
        let private = regions.filter(|(region, _)| region.is_private());
        private.map(move |(region, dump)| (region, dump, intersection(&range, &region.range)))
    }
}

impl Memory for CoreMemory {
    fn regions(&self) -> &[Region] {
        &self.regions
    }

    fn threads(&self) -> &[Thread] {
        &self.threads
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        for (region, dump, part) in self.parts(range) {
            let present = intersection(&part, &dump.present);
            self.written.runs(present, |run| visit(run, Page::Resident));
            let lost = intersection(&part, &dump.lost);
            if region.missing_bytes > 0 && !lost.is_empty() {
                visit(lost, Page::Missing);
            }
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        bytes.fill(0);
        let mut known = 0;
        let index =
            |part: &Range<u64>| (part.start - address) as usize..(part.end - address) as usize;
        for (region, dump, part) in self.parts(address..address.saturating_add(bytes.len() as u64))
        {
            let present = intersection(&part, &dump.present);
            if !present.is_empty() {
                let offset = dump.offset + (present.start - region.range.start);
                let piece = &mut bytes[index(&present)];
                known += self.core.read_exact_at(piece, offset).map_or(0, |()| piece.len());
            }
            let rest_start =
                if region.missing_bytes > 0 { dump.lost.end } else { dump.present.end };
            let rest = intersection(&part, &(rest_start..region.range.end));
            if !rest.is_empty() {
                let piece = &mut bytes[index(&rest)];
                known += match region.kind {
                    RegionKind::File => self.files.read(region, rest.start, piece),
                    _ => piece.len(),
                };
            }
        }
        bytes.len() - known
    }
}
