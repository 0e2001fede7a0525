//! Parses saved snapshots: one or many to a file, on a line each, indented, or in an array.

use std::{fmt, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::{FORMAT, Kind, Snapshot, VERSION, Window};
use crate::units;

/// The most that one file may hold, unpacked.
pub const LARGEST: u64 = 256 << 20;
/// A failed parse may have read to the end of the file, so after this many the rest is given up.
const MAX_FAILURES: usize = 100;

/// A file's contents as UTF-8.
pub struct Text {
    pub bytes: Vec<u8>,
    /// The compressed stream ended early; what came before that is good.
    pub cut_short: bool,
}

/// Why a file, or a part of one, was not used.
#[derive(Debug)]
pub enum Problem {
    Unreadable(io::Error),
    TooLarge,
    Newer(u64),
    /// It is something other than a snapshot.
    Foreign(String),
    /// It is the output of `diff` or `trend`.
    Derived(&'static str),
    Damaged(String),
}

/// A snapshot, or the part of one that a reader needs.
pub trait Document: DeserializeOwned {
    /// Its `format`, `version` and `kind`.
    fn envelope(&self) -> (&str, u32, Kind);
    /// Checks what the types cannot.
    fn check(&self) -> Result<(), String>;
}

/// The members that every version of the format has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    format: String,
    version: u64,
    kind: String,
}

/// Passes each good document to `each`, with its offset for [`document_at`]. Returns the first
/// problem, having read on past it.
pub fn documents<T: Document>(text: &Text, mut each: impl FnMut(usize, T)) -> Option<Problem> {
    let bytes = &text.bytes[..];
    let (mut at, mut good, mut bad, mut problem) = (0, 0, 0, None);
    loop {
        at += separators(&bytes[at..]);
        if at == bytes.len() || bad > MAX_FAILURES {
            break;
        }
        let failure = if bytes[at] == b'{' {
            match parse(bytes, at, problem.is_none()) {
                Ok((document, length)) => {
                    each(at, document);
                    (at, good) = (at + length, good + 1);
                    continue;
                }
                Err(failure) => Some(failure),
            }
        } else {
            None
        };
        bad += usize::from(failure.is_some());
        let next = bytes[at..].windows(2).position(|pair| pair == b"\n{");
        let skipped = &bytes[at..next.map_or(bytes.len(), |next| at + next + 1)];
        // Lines of memleak's own standard error, or of a log, do no harm. The rest of a snapshot does.
        let is_remnant = skipped.windows(8).any(|word| word == b"\"stack\":");
        if problem.is_none() {
            problem = failure.or_else(|| {
                is_remnant
                    .then(|| Problem::Damaged(format!("line {} lacks its start", line(bytes, at))))
            });
        }
        at += skipped.len();
    }
    if text.cut_short {
        return Some(Problem::Damaged("it is cut short".into()));
    }
    problem.or_else(|| (good == 0).then(|| not_json(bytes)))
}

/// The document that [`documents`] found at `offset`.
pub fn document_at<T: Document>(text: &Text, offset: usize) -> Result<T, Problem> {
    parse(&text.bytes, offset.min(text.bytes.len()), true).map(|(document, _)| document)
}

/// The length of what may stand between documents: space, an array's punctuation, a byte order
/// mark, the record separator of `jq --seq`, the end-of-file mark of DOS.
fn separators(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| b" \t\r\n[],\xef\xbb\xbf\x1e\x1a".contains(byte)).count()
}

/// Returns the document and its length. Finding the line of an error takes time, so only if asked.
fn parse<T: Document>(bytes: &[u8], at: usize, locate: bool) -> Result<(T, usize), Problem> {
    let line = || if locate { line(bytes, at) } else { 1 };
    let mut stream = serde_json::Deserializer::from_slice(&bytes[at..]).into_iter::<T>();
    let error = match stream.next() {
        Some(Ok(document)) => {
            let (format, version, kind) = document.envelope();
            check_envelope(format, version.into(), kind)?;
            document
                .check()
                .map_err(|why| Problem::Damaged(format!("{why}, from line {}", line())))?;
            return Ok((document, stream.byte_offset()));
        }
        Some(Err(error)) => error,
        None => return Err(Problem::Damaged("it changed while it was being read".into())),
    };
    // A later version, or another program's JSON, is not expected to fit the types.
    let mut stream = serde_json::Deserializer::from_slice(&bytes[at..]).into_iter::<Envelope>();
    if let Some(Ok(Envelope { format, version, kind })) = stream.next() {
        let kind = serde_json::from_value(kind.into()).unwrap_or(Kind::Snapshot);
        check_envelope(&format, version.max(1), kind)?;
    }
    Err(Problem::Damaged(match error.classify() {
        Category::Eof => "it is cut short".into(),
        _ => {
            let message = error.to_string();
            let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
            let what: String = what.chars().take(200).collect();
            format!("{what} at line {} column {}", line() + error.line() - 1, error.column())
        }
    }))
}

fn check_envelope(format: &str, version: u64, kind: Kind) -> Result<(), Problem> {
    match kind {
        _ if format != FORMAT => {
            Err(Problem::Foreign(format!("it is JSON without \"format\": \"{FORMAT}\"")))
        }
        _ if version > VERSION.into() => Err(Problem::Newer(version)),
        _ if version == 0 => Err(Problem::Damaged("there is no version 0".into())),
        Kind::Diff => Err(Problem::Derived("diff")),
        Kind::Trend => Err(Problem::Derived("trend")),
        Kind::Snapshot => Ok(()),
    }
}

fn line(bytes: &[u8], at: usize) -> usize {
    1 + bytes[..at].iter().filter(|&&byte| byte == b'\n').count()
}

fn not_json(bytes: &[u8]) -> Problem {
    let mark = b" stacks with outstanding allocations";
    Problem::Foreign(if separators(bytes) == bytes.len() {
        "it is empty".into()
    } else if bytes.windows(mark.len()).take(4096).any(|text| text == mark) {
        "it is a text report; save reports with --format json, or use memleak record".into()
    } else {
        "it is not JSON".into()
    })
}

/// A window that starts and ends at a time that can be shown.
pub fn check_window(window: Window) -> Result<(), String> {
    /// Three centuries.
    const LONGEST: f64 = 1e10;
    let fits = (0.0..LONGEST).contains(&window.seconds);
    fits.then_some(()).ok_or_else(|| format!("a window cannot last {:e} seconds", window.seconds))
}

impl Document for Snapshot {
    fn envelope(&self) -> (&str, u32, Kind) {
        (&self.format, self.version, self.kind)
    }

    fn check(&self) -> Result<(), String> {
        check_window(self.window)?;
        self.deaths
            .iter()
            .filter_map(|death| death.snapshot.as_deref())
            .try_for_each(Self::check)?;
        if self.frames.iter().any(|frame| frame.module >= Some(self.modules.len())) {
            return Err("a frame names a module that is not in \"modules\"".into());
        }
        for (_, view) in self.views() {
            let points = view.timeline.as_ref().map_or(0, |timeline| timeline.seconds.len());
            let lengths =
                view.timeline.iter().flat_map(|t| [t.bytes.len(), t.resident_bytes.len()]);
            if lengths.into_iter().any(|length| length != points) {
                return Err("the lists of a \"timeline\" differ in length".into());
            }
            for site in &view.sites {
                if site.stack.iter().any(|&frame| frame >= self.frames.len()) {
                    return Err(format!(
                        "site {} names a frame that is not in \"frames\"",
                        site.id
                    ));
                }
                if view.timeline.is_some() && ![0, points].contains(&site.judgement.series.len()) {
                    return Err(format!(
                        "the series of site {} does not fit the timeline",
                        site.id
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Problem {
    /// Whether the file could be used if only the user asked for something else, or upgraded.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::TooLarge | Self::Newer(_) | Self::Derived(_) | Self::Unreadable(_))
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

/// Continues a sentence that starts with the file's name.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(error) if error.kind() == io::ErrorKind::PermissionDenied => f.write_str(
                "cannot be read: permission denied; a store is private to its directory's owner, \
                 so run as that user or with sudo",
            ),
            Self::Unreadable(error) if error.kind() == io::ErrorKind::NotFound => {
                f.write_str("does not exist")
            }
            Self::Unreadable(error) => write!(f, "cannot be read: {error}"),
            Self::TooLarge => write!(
                f,
                "is too large: the limit is {} a file, unpacked; if it has many reports, `split -l` it",
                units::bytes(LARGEST as f64)
            ),
            Self::Newer(version) => write!(
                f,
                "has the newer format version {version}, and this memleak reads up to {VERSION}; \
                 upgrade memleak"
            ),
            Self::Foreign(why) => write!(f, "is not a memleak snapshot: {why}"),
            Self::Derived(kind) => {
                write!(f, "is a {kind}, not a snapshot; give the snapshots that it was made of")
            }
            Self::Damaged(why) => write!(f, "is damaged: {why}"),
        }
    }
}
