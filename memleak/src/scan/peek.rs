//! The first bytes of a few surviving blocks.

use anyhow::Result;
use memleak_common::process::Generation;
use memleak_process::symbols::hex;
use memleak_report::model::{Address, Peek, Site, Snapshot};
use memleak_report::units::printable;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::layout;
use super::memory::{Memory, ProcessMemory, WORD};
use crate::session::Session;

const SITES: usize = 100;
const BLOCKS_PER_SITE: usize = 3;
const BYTES: usize = 64;
/// Shorter runs of printable bytes turn up in any data.
const MIN_TEXT: usize = 4;
const MIN_EMBEDDED: usize = 10;

/// Adds the first bytes of the oldest blocks of the most suspect heap sites.
pub fn peek(session: &Session, snapshot: &mut Snapshot) {
    let Some(view) = &mut snapshot.heap else { return };
    for (pid, generation) in session.running() {
        if let Err(error) = peek_into(session, pid, generation, &mut view.sites) {
            snapshot
                .notes
                .push(printable(&format!("Process {pid} was not peeked into: {error:#}.")));
        }
    }
}

fn peek_into(
    session: &Session,
    pid: u32,
    generation: Generation,
    sites: &mut [Site],
) -> Result<()> {
    let leading = sites.iter().filter(|site| site.count > 0).take(SITES);
    let mut oldest: FxHashMap<_, Vec<_>> = leading.map(|site| (site.id, Vec::new())).collect();
    session.blocks(|key, block| {
        let site = session.site_ids().get(&block.stack).filter(|_| key.generation == generation);
        if let Some(oldest) = site.and_then(|site| oldest.get_mut(site)) {
            oldest.push((block.born, key.address, block.size));
            oldest.sort_unstable();
            oldest.truncate(BLOCKS_PER_SITE);
        }
    })?;
    let task = layout::any_task(pid, &layout::live_threads(pid)?)?;
    let allowed = layout::readable(&layout::areas(&task)?);
    let memory = ProcessMemory::open(&task, allowed, &|_| ())?;
    for site in sites {
        let blocks = oldest.remove(&site.id).unwrap_or_default().into_iter();
        let blocks = blocks.take(BLOCKS_PER_SITE - site.peeks.len());
        site.peeks.extend(blocks.map(|(_, address, size)| read(&memory, address, size)));
    }
    Ok(())
}

fn read(memory: &impl Memory, address: u64, size: u64) -> Peek {
    let skew = address % WORD;
    let words = memory.words::<{ BYTES / WORD as usize + 1 }>(address - skew);
    let bytes = &words.as_bytes()[skew as usize..][..size.min(BYTES as u64) as usize];
    Peek {
        address: Address(address),
        size,
        hex: hex(bytes),
        text: text(bytes).or_else(|| embedded_text(bytes)),
    }
}

/// The bytes up to the first zero, if they are a string.
fn text(bytes: &[u8]) -> Option<String> {
    let string = bytes.split(|&byte| byte == 0).next()?;
    let chunk = string.utf8_chunks().next()?;
    // The limit may have cut the last character in two.
    let cut = string.len() == BYTES && chunk.valid().len() + 3 >= BYTES;
    let reads = chunk.valid().chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    let long_enough = string.len() >= MIN_TEXT || string.len() + 1 == bytes.len();
    ((chunk.invalid().is_empty() || cut) && reads && long_enough).then(|| printable(chunk.valid()))
}

/// The bytes with a dot for each unprintable one, if a string follows a header or lies among fields.
fn embedded_text(bytes: &[u8]) -> Option<String> {
    let reads = |byte: &u8| *byte == b' ' || byte.is_ascii_graphic();
    let shown = bytes.iter().map(|byte| if reads(byte) { char::from(*byte) } else { '.' });
    bytes.split(|byte| !reads(byte)).any(|run| run.len() >= MIN_EMBEDDED).then(|| shown.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_strings_are_shown_as_text() {
        assert_eq!(text(b"GET /gr\xc3\xb6\xc3\x9fe\r\n\0\xff").as_deref(), Some(r"GET /größe\r\n"));
        assert_eq!(text(b"id\0").as_deref(), Some("id"));
        assert_eq!(text(&format!("a{}", "é".repeat(40)).as_bytes()[..BYTES]).unwrap().len(), 63);
        let pointer = 0x55d0_c2a4_92a0u64.to_le_bytes();
        for data in [&b""[..], &[0; 8], &pointer, b"A\0\0\0", b"\x1b[2J\0"] {
            assert_eq!((text(data), embedded_text(data)), (None, None), "{data:?}");
        }
        assert_eq!(embedded_text(b"\x01\0\xffsession 464\0").as_deref(), Some("...session 464."));
    }
}
