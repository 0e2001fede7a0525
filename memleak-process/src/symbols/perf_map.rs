//! Names for JIT code, from the file in which a runtime lists it: `START SIZE NAME` on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use super::lookup::Place;
use super::names;
use crate::procfs::Access;

/// Of a longer file only the end, the newest code, is read.
const MAX_READ: u64 = 128 << 20;
const MAX_LINE: u64 = 8 << 10;
/// No function is longer. It also bounds the work that one line can cause.
const MAX_FUNCTION: u64 = 16 << 20;
/// How often an address may be given a new name in one reading before the rest is ignored.
const MAX_RENAMES: usize = 1000;

pub struct PerfMap {
    access: Access,
    /// Held open, since runtimes and containers take it with them when they end.
    file: Option<File>,
    /// The file's inode and length at the last look.
    seen: Option<(u64, u64)>,
}

impl PerfMap {
    pub fn new(access: Access) -> Self {
        let mut map = Self { access, file: None, seen: None };
        map.reopen();
        map
    }

    pub fn path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.access.own_pid()).into()
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    fn reopen(&mut self) {
        // Anyone may create a file in /tmp, so another user's is not believed.
        let owned = |file: &File| {
            file.metadata().is_ok_and(|about| [0, self.access.uid()].contains(&about.uid()))
        };
        self.file = self.access.open(&self.path()).ok().filter(owned).or(self.file.take());
    }

    /// Whether the file has appeared, grown or been replaced since the last call.
    pub fn refresh(&mut self) -> bool {
        self.reopen();
        let about = self.file.as_ref().and_then(|file| file.metadata().ok());
        let now = about.map(|about| (about.ino(), about.len()));
        std::mem::replace(&mut self.seen, now) != now
    }

    /// Names sorted addresses. The file is streamed, so its size costs no memory.
    pub fn look_up(&self, addresses: &[u64]) -> Vec<Place> {
        let mut places = vec![Place::default(); addresses.len()];
        if let (Some(mut file), Some((_, length))) = (self.file.as_ref(), self.seen) {
            let start = length.saturating_sub(MAX_READ);
            if file.seek(SeekFrom::Start(start)).is_ok() {
                let mut lines = BufReader::with_capacity(1 << 16, file.take(length - start));
                if start == 0 || lines.skip_until(b'\n').is_ok() {
                    places = search(lines, addresses);
                }
            }
        }
        places
    }
}

/// Code is moved and its address reused, so the last line that covers an address names it.
fn search(mut lines: impl BufRead, addresses: &[u64]) -> Vec<Place> {
    let mut found = vec![None; addresses.len()];
    let mut renames_left = MAX_RENAMES * addresses.len().min(1 << 16);
    let mut line = Vec::new();
    while renames_left > 0 && next_line(&mut lines, &mut line) {
        let Some((start, size, name)) = parse(&line) else { continue };
        let first = addresses.partition_point(|&address| address < start);
        let count = addresses[first..].partition_point(|&address| address - start < size);
        if count > 0 {
            let name = Rc::<str>::from(String::from_utf8_lossy(name));
            found[first..first + count].fill(Some((start, name)));
            renames_left = renames_left.saturating_sub(count);
        }
    }
    let place = |(found, address): (Option<(u64, Rc<str>)>, &u64)| {
        found
            .map(|(start, name)| Place::named(names::shown(&name), address - start))
            .unwrap_or_default()
    };
    found.into_iter().zip(addresses).map(place).collect()
}

/// Reads a line, cut to [`MAX_LINE`]. One that the runtime has not finished writing is left out.
fn next_line(lines: &mut impl BufRead, line: &mut Vec<u8>) -> bool {
    line.clear();
    lines.take(MAX_LINE).read_until(b'\n', line).is_ok()
        && (line.ends_with(b"\n") || lines.skip_until(b'\n').is_ok_and(|skipped| skipped > 0))
}

fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let text = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = fields.next()?.trim_ascii();
    (size <= MAX_FUNCTION && !name.is_empty()).then_some((start, size, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(map: &[u8], addresses: &[u64]) -> Vec<Option<String>> {
        search(map, addresses).iter().map(|place| place.symbol().map(String::from)).collect()
    }

    #[test]
    fn the_newest_whole_line_names_an_address() {
        let map = b"1000 20 old\n0x0000000000002000 0x10 void A.b(int, int)\r\nnonsense\n\
                    1010 10 JS:*new a.js:1\nffffffffffffffff 10 top\n3000 10 half-writ";
        let expected =
            [Some("old"), Some("JS:*new a.js:1"), None, Some("void A.b(int, int)"), None];
        let found = names(map, &[0x100f, 0x1010, 0x1020, 0x2000, 0x3000]);
        assert_eq!(found, expected.map(|name| name.map(String::from)));
    }

    #[test]
    fn the_rest_of_a_long_line_is_not_a_line() {
        let map = format!("10 1 {}20 1 forged\n30 1 next\n", "x".repeat(MAX_LINE as usize - 5));
        let found = names(map.as_bytes(), &[0x10, 0x20, 0x30]);
        assert!(found[0].as_ref().unwrap().len() < 2000);
        assert_eq!(found[1..], [None, Some("next".into())]);
    }

    #[test]
    fn random_maps_agree_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        let addresses: Vec<_> = (0..300).step_by(7).collect();
        for _ in 0..200 {
            let entries: Vec<_> =
                (0..20).map(|i| (random.u64(..300), random.u64(..40), i)).collect();
            let map: String =
                entries.iter().map(|(at, n, i)| format!("{at:x} {n:x} f{i}\n")).collect();
            let plain = |address: &u64| {
                let entry =
                    entries.iter().rfind(|(at, size, _)| (*at..at + size).contains(address));
                entry.map(|(_, _, i)| format!("f{i}"))
            };
            assert_eq!(
                names(map.as_bytes(), &addresses),
                addresses.iter().map(plain).collect::<Vec<_>>()
            );
        }
    }

    #[test]
    fn noise_never_yields_a_control_character() {
        let pieces: [&[u8]; 12] = [
            b"0",
            b"10 ",
            b"ff ",
            b" ",
            b"\n",
            b"\n0 ff ",
            b"0x",
            b"ffffffffffffffff",
            b"\x1b[2J",
            b"\xff\0",
            b"\xc2\x9b",
            b"-",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut named = 0;
        for _ in 0..2000 {
            let map: Vec<u8> = (0..40).flat_map(|_| pieces[random.usize(..12)]).copied().collect();
            for name in names(&map, &[0, 0x10, 0xff, u64::MAX]).into_iter().flatten() {
                assert!(!name.contains(char::is_control), "{name:?}");
                named += 1;
            }
        }
        assert!(named > 1000);
    }
}
