//! Finds the files that describe a module, where gdb would look for them and then where the user says.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::sources::DebugSources;
use crate::elf::Sections;
use crate::procfs::Access;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// A debug file without a build id is read whole to check its CRC.
const MAX_CHECKED: u64 = 4 << 30;

/// What a module's frames can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Names for exported functions only: the file is stripped.
    Exported,
    /// Names for all functions.
    Functions,
    /// Also files, lines and inlined calls.
    Lines,
}

impl Detail {
    pub fn of(file: &File) -> Self {
        match Sections::read(file) {
            Some(sections) if sections.has(".debug_info") => Self::Lines,
            Some(sections) if sections.has(".symtab") || sections.has(".gnu_debugdata") => {
                Self::Functions
            }
            _ => Self::Exported,
        }
    }
}

/// A module's own file, and those that were split off it.
pub struct DebugFiles {
    pub module: Arc<File>,
    pub separate: Option<DebugFile>,
    /// The dwz file that the debug information refers to.
    pub shared: Option<DebugFile>,
}

pub struct DebugFile {
    pub file: File,
    pub path: PathBuf,
}

impl DebugFiles {
    pub fn find(module: Arc<File>, path: &Path, build_id: Option<&[u8]>, access: &Access) -> Self {
        let sections = Sections::read(&module);
        let separate = match &sections {
            Some(sections) if sections.has(".debug_info") => None,
            _ => {
                let link = sections.as_ref().and_then(Sections::debug_link);
                let installed = separate(link, path, build_id, access);
                let has_lines = |found: &DebugFile| Detail::of(&found.file) == Detail::Lines;
                let named = || DebugSources::installed()?.find(build_id?);
                if installed.as_ref().is_some_and(has_lines) {
                    installed
                } else {
                    named().or(installed)
                }
            }
        };
        let shared = match &separate {
            Some(found) => shared(&found.file, &found.path, access),
            None => shared(&module, path, access),
        };
        Self { module, separate, shared }
    }

    /// For a module whose own file is not at hand.
    pub(super) fn of_debug_file(found: DebugFile, sources: &DebugSources) -> Self {
        let link = Sections::read(&found.file).and_then(|sections| sections.shared_link());
        let shared = link.and_then(|(_, build_id)| sources.find(&build_id));
        Self { module: Arc::new(found.file), separate: None, shared }
    }

    /// The file that has a stripped module's symbol table. Only a build id proves that the two agree.
    pub fn symbol_table(
        module: &File,
        path: &Path,
        build_id: Option<&[u8]>,
        access: &Access,
    ) -> Option<File> {
        let (sections, build_id) = (Sections::read(module), build_id?);
        if sections.as_ref().is_some_and(|sections| sections.has(".symtab")) {
            return None;
        }
        let link = sections.as_ref().and_then(Sections::debug_link);
        let found =
            first_match(&candidates(link.as_ref(), path, Some(build_id)), access, |_, sections| {
                sections.has(".symtab") && sections.build_id().as_deref() == Some(build_id)
            });
        found.or_else(|| DebugSources::installed()?.find_locally(build_id)).map(|found| found.file)
    }

    /// The file with the most to say.
    pub fn richest(&self) -> &File {
        self.separate.as_ref().map_or(&self.module, |found| &found.file)
    }

    pub fn detail(&self) -> Detail {
        Detail::of(&self.module).max(Detail::of(self.richest()))
    }
}

fn candidates(link: Option<&(PathBuf, u32)>, path: &Path, build_id: Option<&[u8]>) -> Vec<PathBuf> {
    let mut candidates: Vec<_> = build_id.and_then(by_build_id).into_iter().collect();
    if let (Some((name, _)), Some(directory)) = (link, path.parent()) {
        let mirror = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
        candidates.extend([directory, &directory.join(".debug"), &mirror].map(|at| at.join(name)));
    }
    candidates
}

fn separate(
    link: Option<(PathBuf, u32)>,
    path: &Path,
    build_id: Option<&[u8]>,
    access: &Access,
) -> Option<DebugFile> {
    first_match(&candidates(link.as_ref(), path, build_id), access, |file, sections| {
        // A link that bears the module's own name finds the module itself first.
        (sections.has(".debug_info") || sections.has(".symtab"))
            && match (build_id, sections.build_id()) {
                (Some(wanted), Some(found)) => wanted == found,
                _ => link.as_ref().is_some_and(|(_, wanted)| crc(file) == Some(*wanted)),
            }
    })
}

fn shared(file: &File, path: &Path, access: &Access) -> Option<DebugFile> {
    let (link, build_id) = Sections::read(file)?.shared_link()?;
    let candidates = [by_build_id(&build_id)?, path.parent()?.join(link)];
    first_match(&candidates, access, |_, sections| sections.build_id().as_ref() == Some(&build_id))
        .or_else(|| DebugSources::installed()?.find(&build_id))
}

/// Tries the target's root first, then ours, so that a container needs nothing installed in it.
fn first_match(
    candidates: &[PathBuf],
    access: &Access,
    matches: impl Fn(&File, &Sections) -> bool,
) -> Option<DebugFile> {
    [Access::open, Access::open_on_host].into_iter().find_map(|open| {
        candidates.iter().find_map(|path| {
            let file = open(access, path).ok()?;
            matches(&file, &Sections::read(&file)?).then(|| DebugFile { file, path: path.clone() })
        })
    })
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest)).into())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn crc(file: &File) -> Option<u32> {
    let length = Some(file.metadata().ok()?.len()).filter(|&length| length <= MAX_CHECKED)?;
    let (mut crc, mut buffer) = (flate2::Crc::new(), vec![0; 1 << 16]);
    for offset in (0..length).step_by(buffer.len()) {
        let piece = &mut buffer[..(length - offset).min(1 << 16) as usize];
        file.read_exact_at(piece, offset).ok()?;
        crc.update(piece);
    }
    Some(crc.sum())
}
