//! `--peek`: the first bytes of a few blocks.

use memleak_process::memory::{LiveMemory, Memory};
use memleak_process::symbols::hex;
use memleak_report::model::{Address, Census, CensusDiagnostic, Peek, SiteHash, Snapshot};
use memleak_report::units::printable;
use rustc_hash::FxHashMap;

use super::TracedProcess;

/// So many of the leading sites and groups get so many blocks each.
const LEADING: usize = 100;
const BLOCKS: usize = 3;
const BYTES: usize = 64;
/// Shorter runs of printable bytes turn up in any data.
const MIN_TEXT: usize = 4;
const MIN_EMBEDDED: usize = 10;

/// Adds the first bytes of the oldest blocks of the most suspect heap sites.
pub fn peek_at_sites(processes: &mut [TracedProcess], snapshot: &mut Snapshot) {
    for TracedProcess { pid, blocks } in processes {
        let memory = match LiveMemory::open(*pid) {
            Ok(memory) => memory,
            Err(error) => {
                snapshot.add_notes([CensusDiagnostic::NotPeeked {
                    pid: *pid,
                    why: format!("{error:#}"),
                }]);
                continue;
            }
        };
        let Some(view) = &mut snapshot.heap else { return };
        blocks.sort_unstable_by_key(|block| (block.site, block.born, block.address));
        for blocks in blocks.chunk_by(|a, b| a.site == b.site).take(LEADING) {
            let peeks = &mut view.sites[blocks[0].site].peeks;
            let oldest = blocks.iter().take(BLOCKS - peeks.len());
            peeks.extend(oldest.map(|block| read(&memory, block.address, block.size)));
        }
    }
}

/// `samples` has the addresses and sizes of some blocks of each group.
pub fn peek_at_groups(
    memory: &dyn Memory,
    samples: &FxHashMap<SiteHash, Vec<(u64, u64)>>,
    census: &mut Census,
) {
    for group in census.groups.iter_mut().take(LEADING) {
        let blocks = samples.get(&group.key).into_iter().flatten().take(BLOCKS - group.peeks.len());
        group.peeks.extend(blocks.map(|&(address, size)| read(memory, address, size)));
    }
}

fn read(memory: &dyn Memory, address: u64, size: u64) -> Peek {
    let bytes = &mut [0; BYTES][..size.min(BYTES as u64) as usize];
    memory.read(address, bytes);
    let text = text(bytes).or_else(|| embedded_text(bytes));
    Peek { address: Address(address), size, hex: hex(bytes), text }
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
