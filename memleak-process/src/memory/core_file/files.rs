//! The programs and libraries whose code and constants a core leaves out.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::Problem;
use super::header::{self, MAX_MAPPINGS, Segment};
use super::notes::{self, Mapping};
use super::regions::Dump;
use crate::memory::{PAGE, Region, RegionKind};

const MAX_OPEN_FILES: usize = 64;
const MAX_PROBLEMS: usize = 1024;

pub struct Files {
    /// By the regions' `file_id`. Only those that are the right build.
    paths: FxHashMap<(u64, u64), PathBuf>,
    open: RefCell<FxHashMap<(u64, u64), Option<File>>>,
}

/// What the first page of an ELF file says, which is the page that a core has of it.
#[derive(PartialEq)]
struct Build {
    id: Option<Vec<u8>>,
    /// A separate debug file has the program's id, but not these.
    loads: Vec<Load>,
}

#[derive(PartialEq)]
struct Load {
    address: u64,
    offset: u64,
    bytes: u64,
    executable: bool,
}

impl Build {
    fn at(file: &File, offset: u64) -> Option<Self> {
        let mut page = [0u64; PAGE as usize / 8];
        let length = file.read_at(page.as_mut_bytes(), offset).ok()?;
        let page = &page.as_bytes()[..length];
        let entries = FileHeader64::<LE>::parse(page).ok()?.program_headers(LE, page).ok()?;
        let mut notes = entries.iter().filter_map(|entry| entry.notes(LE, page).ok()?);
        let id = notes.find_map(|mut notes| {
            let mut notes = std::iter::from_fn(|| notes.next().ok()?);
            notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })
        });
        let loads =
            entries.iter().filter(|entry| entry.p_type(LE) == elf::PT_LOAD).map(|entry| Load {
                address: entry.p_vaddr(LE),
                offset: entry.p_offset(LE),
                bytes: entry.p_filesz(LE),
                executable: entry.p_flags(LE) & elf::PF_X != 0,
            });
        Some(Self { id: id.map(|note| note.desc().to_vec()), loads: loads.collect() })
    }

    fn is_code(&self, region: &Region) -> bool {
        self.loads.iter().any(|load| load.executable && load.offset & !(PAGE - 1) == region.offset)
    }
}

impl Files {
    /// Also marks the code among the regions that have no segment to say so.
    pub fn find(
        core: &File,
        regions: &mut [Region],
        dumps: &[Dump],
        executable: Option<&Region>,
        mut given: Option<&Path>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let (mut paths, mut build) = (FxHashMap::default(), None);
        for (region, dump) in
            regions.iter_mut().zip(dumps).filter(|(r, _)| r.kind == RegionKind::File)
        {
            let is_new = build.as_ref().is_none_or(|(id, _)| *id != region.file_id);
            if region.offset == 0 && is_new {
                let has_page = !dump.present.is_empty();
                let dumped = has_page.then(|| Build::at(core, dump.offset)).flatten();
                let is_executable = match executable {
                    Some(executable) => executable.file_id == region.file_id,
                    None => {
                        dumped.is_some()
                            && dumped == given.and_then(|given| Build::at(&open(given).ok()?, 0))
                    }
                };
                let path = given
                    .take_if(|_| is_executable)
                    .unwrap_or_else(|| undeleted(&region.path))
                    .to_owned();
                let on_disk = open(&path).map(|file| Build::at(&file, 0));
                let (known, problem) = match (dumped, on_disk) {
                    // Without the page, which `coredump_filter` may exclude, the file is trusted.
                    (dumped, Ok(Some(found))) if !has_page || dumped.as_ref() == Some(&found) => {
                        paths.insert(region.file_id, path);
                        (Some(found), None)
                    }
                    (None, _) if !is_executable => (None, None),
                    (dumped, _) if path.as_os_str().is_empty() => (dumped, None),
                    (dumped, Ok(_)) => (dumped, Some(Problem::OtherBuild { path, is_executable })),
                    (dumped, Err(_)) => {
                        (dumped, Some(Problem::MissingFile { path, is_executable }))
                    }
                };
                problems.extend(
                    problem.filter(|new| problems.len() < MAX_PROBLEMS && !problems.contains(new)),
                );
                build = known.map(|known| (region.file_id, known));
            }
            if let Some((_, build)) = build.as_ref().filter(|(id, _)| *id == region.file_id) {
                region.executable |= !dump.has_segment && build.is_code(region);
            }
        }
        problems.extend(
            given.map(|path| Problem::OtherBuild { path: path.into(), is_executable: true }),
        );
        Self { paths, open: RefCell::default() }
    }

    pub fn path(&self, region: &Region) -> Option<&Path> {
        self.paths.get(&region.file_id).map(PathBuf::as_path)
    }

    /// Returns how many bytes were read.
    pub fn read(&self, region: &Region, address: u64, bytes: &mut [u8]) -> usize {
        let mut files = self.open.borrow_mut();
        if files.len() >= MAX_OPEN_FILES && !files.contains_key(&region.file_id) {
            files.clear();
        }
        let file = files.entry(region.file_id).or_insert_with(|| open(self.path(region)?).ok());
        let offset = region.offset.saturating_add(address - region.range.start);
        file.as_ref().and_then(|file| file.read_at(bytes, offset).ok()).unwrap_or(0)
    }
}

/// Stands in for a list of mapped files that is lost: each ELF header in the core says where the
/// rest of its file was mapped. The paths stay empty.
pub fn mappings_from_headers(core: &File, segments: &[Segment]) -> Vec<Mapping> {
    let dumped = segments.iter().filter(|s| s.dumped_bytes > 0 && s.flags & elf::PF_W == 0);
    let builds = dumped.filter_map(|s| Some((s.range.start, Build::at(core, s.offset)?)));
    let mut mappings = Vec::new();
    for (start, build) in builds {
        let bias =
            start.wrapping_sub(build.loads.first().map_or(0, |load| load.address & !(PAGE - 1)));
        for load in &build.loads {
            let address = load.address.wrapping_add(bias);
            let end = address.saturating_add(load.bytes).saturating_add(PAGE - 1) & !(PAGE - 1);
            let Some(mut rest) = header::pages(address & !(PAGE - 1), end) else { continue };
            let mut offset = load.offset & !(PAGE - 1);
            // The dynamic linker splits the data when it makes a part of it read-only.
            while !rest.is_empty() && mappings.len() < MAX_MAPPINGS {
                let next = segments.partition_point(|segment| segment.range.start <= rest.start);
                let end =
                    segments.get(next).map_or(rest.end, |next| next.range.start.min(rest.end));
                mappings.push(Mapping { range: rest.start..end, offset, path: PathBuf::new() });
                (offset, rest.start) = (offset.wrapping_add(end - rest.start), end);
            }
        }
    }
    notes::sorted(mappings)
}

/// A core names the paths, and opening a device or a pipe has effects or never returns.
pub fn open(path: &Path) -> io::Result<File> {
    match fs::metadata(path)?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file; save it to one first")),
    }
}

/// A file that was deleted may have been put back.
fn undeleted(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(std::ffi::OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}
