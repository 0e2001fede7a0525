//! Where saved snapshots come from, and how their bytes become text.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use jiff::Timestamp;
use memleak_report::model::read::{LARGEST, Problem, Text};

use super::store;
use super::text::decode;

/// A store is two directories deep, and people gather stores in directories of their own.
const MAX_DEPTH: usize = 6;

/// A file or a stream that should hold snapshots.
pub struct Input {
    path: PathBuf,
    /// All of a stream, which cannot be read a second time.
    piped: Option<Vec<u8>>,
    /// It was found in a directory, not named by the user.
    pub found: bool,
}

impl Input {
    /// The file at `path`, standard input for `-`, or the `.json` and like files under a directory.
    /// Directories within it that cannot be listed are passed to `unlisted`.
    pub fn at(
        path: &Path,
        unlisted: &mut impl FnMut(&Path, Problem),
    ) -> Result<Vec<Self>, Problem> {
        let named = |piped| vec![Self { path: path.into(), piped, found: false }];
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                return Err(io::Error::other("it is a terminal; pipe a snapshot in").into());
            }
            return Ok(named(Some(read_all(io::stdin(), 0)?)));
        }
        let metadata = path.metadata()?;
        if metadata.is_file() {
            return Ok(named(None));
        }
        if !metadata.is_dir() {
            return Ok(named(Some(read_all(File::open(path)?, 0)?)));
        }
        let mut paths = Vec::new();
        walk(path, MAX_DEPTH, &mut paths, unlisted)?;
        paths.sort_unstable();
        Ok(paths.into_iter().map(|path| Self { path, piped: None, found: true }).collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When its window ended, if it has the name that the store gave it.
    pub fn stored_time(&self) -> Option<Timestamp> {
        store::time_in_name(self.path.file_name()?)
    }

    pub fn text(&self) -> Result<Text, Problem> {
        let bytes = match &self.piped {
            Some(bytes) => bytes.clone(),
            None => {
                let file = File::open(&self.path)?;
                let length = file.metadata()?.len();
                read_all(file, length)?
            }
        };
        let mut text = Text { bytes, cut_short: false };
        // A snapshot that was stored compressed may have been compressed again by log rotation.
        for _ in 0..2 {
            if text.bytes.starts_with(b"\x1f\x8b") && !text.cut_short {
                text = gunzip(&text.bytes)?;
            }
        }
        if let Some(kind) = other_archive(&text.bytes) {
            return Err(Problem::Foreign(format!("it is a {kind} file; unpack it first")));
        }
        Ok(text)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Named(&self.path).fmt(f)
    }
}

/// A path as messages name it.
pub struct Named<'a>(pub &'a Path);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == Path::new("-") {
            f.write_str("standard input")
        } else {
            self.0.display().fmt(f)
        }
    }
}

fn walk(
    directory: &Path,
    depth: usize,
    paths: &mut Vec<PathBuf>,
    unlisted: &mut impl FnMut(&Path, Problem),
) -> io::Result<()> {
    for entry in directory.read_dir()? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
        if name.starts_with('.') || name == "lost+found" {
            continue;
        }
        if entry.file_type()?.is_dir() {
            if depth > 0
                && let Err(error) = walk(&path, depth - 1, paths, unlisted)
            {
                unlisted(&path, error.into());
            }
        } else if is_json(&name) && (entry.file_type()?.is_file() || path.is_file()) {
            paths.push(path);
        }
    }
    Ok(())
}

/// `a.json`, `a.jsonl.gz` and the `a.json.2.gz` of log rotation, but not `a.pb.gz` or `a.json~`.
fn is_json(name: &str) -> bool {
    let mut endings = name.rsplit('.').skip_while(|end| *end == "gz" || end.parse::<u32>().is_ok());
    matches!(endings.next(), Some("json" | "jsonl" | "ndjson"))
}

fn read_all(input: impl Read, expected: u64) -> Result<Vec<u8>, Problem> {
    if expected > LARGEST {
        return Err(Problem::TooLarge);
    }
    let mut bytes = Vec::with_capacity(expected as usize + 1);
    let mut input = input.take(LARGEST + 1);
    decode(&mut input, &mut bytes)?;
    if input.limit() == 0 { Err(Problem::TooLarge) } else { Ok(bytes) }
}

fn gunzip(packed: &[u8]) -> Result<Text, Problem> {
    // The last four bytes give the size, but only of the last member and only if the file is whole.
    let stated = packed.last_chunk().map_or(0, |&size| u64::from(u32::from_le_bytes(size)));
    let mut bytes =
        Vec::with_capacity(stated.min(packed.len() as u64 * 30).min(LARGEST) as usize + 1);
    // DEFLATE packs at most 1,032 bytes into one.
    if packed.len() as u64 * 1032 > LARGEST && stated > LARGEST / 4 {
        // Counting first keeps a file that is far too large from costing any memory.
        let mut counted = MultiGzDecoder::new(packed).take(LARGEST + 1);
        if io::copy(&mut counted, &mut io::sink()).is_ok_and(|length| length > LARGEST) {
            return Err(Problem::TooLarge);
        }
    }
    let mut unpacked = MultiGzDecoder::new(packed).take(LARGEST + 1);
    match decode(&mut unpacked, &mut bytes) {
        Ok(_) if unpacked.limit() == 0 => Err(Problem::TooLarge),
        Ok(_) => Ok(Text { bytes, cut_short: false }),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Ok(Text { bytes, cut_short: true })
        }
        Err(error) => Err(Problem::Damaged(error.to_string())),
    }
}

fn other_archive(bytes: &[u8]) -> Option<&'static str> {
    let marks: [(usize, &[u8], &str); 5] = [
        (0, b"\x28\xb5\x2f\xfd", "zstd"),
        (0, b"\xfd7zXZ\0", "xz"),
        (0, b"BZh", "bzip2"),
        (0, b"PK\x03\x04", "zip"),
        (257, b"ustar\0", "tar"),
    ];
    let gnu_tar: (usize, &[u8], &str) = (257, b"ustar  \0", "tar");
    let has = |at: usize, mark| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    marks.into_iter().chain([gnu_tar]).find(|&(at, mark, _)| has(at, mark)).map(|mark| mark.2)
}
