//! Which pages the process had written. The kernel leaves a hole in the core for each of the others.
//! In a core without holes, a page of zeros is taken to be one.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use rustix::fs::{SeekFrom, seek};

use super::regions::Dump;
use crate::memory::{PAGE, Region, RegionKind, intersection};

/// The addresses that one word of the bitmap is for.
const STRETCH: u64 = 64 * PAGE;
const MAX_STRETCHES: usize = 1 << 20;

/// A sparse bitmap: the sorted addresses of stretches, each with a bit for each page.
#[derive(Default)]
pub struct Written(Vec<(u64, u64)>);

impl Written {
    /// Also sets the regions' resident and missing bytes.
    pub fn find(
        core: &File,
        is_sparse: bool,
        regions: &mut [Region],
        dumps: &[Dump],
    ) -> Result<Self> {
        let dumped: u64 = dumps.iter().map(|dump| dump.present.end - dump.present.start).sum();
        ensure!(
            dumped <= core.metadata()?.len(),
            "it is damaged: its mappings overlap; take another core"
        );
        let (mut written, mut buffer) = (Self::default(), vec![0; STRETCH as usize]);
        for (region, dump) in regions.iter_mut().zip(dumps) {
            // The start of a mapped file is dumped for its build id, though it was not written.
            let is_file_header =
                region.kind == RegionKind::File && region.offset == 0 && !region.writable;
            if is_file_header || region.kind == RegionKind::Other {
                continue;
            }
            region.missing_bytes = dump.lost.end - dump.lost.start;
            let (mut at, bytes) = (0, dump.present.end - dump.present.start);
            while let Some(data) = next_data(core, dump.offset, at..bytes) {
                for start in data.clone().step_by(STRETCH as usize) {
                    let buffer = &mut buffer[..STRETCH.min(data.end - start) as usize];
                    if !is_sparse {
                        core.read_exact_at(buffer, dump.offset + start)?;
                    }
                    let addresses = (region.range.start + start..).step_by(PAGE as usize);
                    for (page, address) in buffer.chunks(PAGE as usize).zip(addresses) {
                        if is_sparse || page != [0; PAGE as usize] {
                            region.resident_bytes += PAGE;
                            written.add(address)?;
                        }
                    }
                }
                at = data.end;
            }
        }
        Ok(written)
    }

    fn add(&mut self, address: u64) -> Result<()> {
        let (stretch, bit) = (address & !(STRETCH - 1), 1 << (address % STRETCH / PAGE));
        match self.0.last_mut() {
            Some((last, bits)) if *last == stretch => *bits |= bit,
            _ => self.0.push((stretch, bit)),
        }
        let limit = (MAX_STRETCHES as u64 * STRETCH) >> 30;
        ensure!(
            self.0.len() <= MAX_STRETCHES,
            "it holds over {limit} GiB, which is more than memleak reads"
        );
        Ok(())
    }

    /// Visits the runs of written pages, cut to `range`.
    pub fn runs(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        let first = self.0.partition_point(|&(stretch, _)| stretch + STRETCH <= range.start);
        let mut emit = |run: &Range<u64>| {
            let part = intersection(run, &range);
            if !part.is_empty() {
                visit(part);
            }
        };
        let mut run = 0..0;
        for &(stretch, bits) in
            self.0[first..].iter().take_while(|(stretch, _)| *stretch < range.end)
        {
            for page in
                (0..64).filter(|page| bits & (1 << page) != 0).map(|page| stretch + page * PAGE)
            {
                if page != run.end {
                    emit(&run);
                    run.start = page;
                }
                run.end = page + PAGE;
            }
        }
        emit(&run);
    }
}

/// The first whole pages of `part` that are no hole. Both are counted from `offset`.
fn next_data(core: &File, offset: u64, part: Range<u64>) -> Option<Range<u64>> {
    let start = seek(core, SeekFrom::Data(offset + part.start)).ok()?;
    let end = seek(core, SeekFrom::Hole(start)).ok()?;
    let data =
        start.checked_sub(offset)? & !(PAGE - 1)..end.checked_sub(offset)?.next_multiple_of(PAGE);
    Some(intersection(&data, &part)).filter(|data| !data.is_empty())
}
