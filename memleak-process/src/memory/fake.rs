//! Memory that a test or a fuzzer makes up.

use std::collections::BTreeMap;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::{MAX_ADDRESS, Memory, PAGE, Page, Region, RegionKind, Thread};
use super::{intersection, overlapping};

#[derive(Clone, Debug, Default)]
pub struct FakeMemory {
    regions: Vec<Region>,
    /// The written pages by address; `None` for one in swap.
    pages: BTreeMap<u64, Option<Box<[u8; PAGE as usize]>>>,
    pub threads: Vec<Thread>,
}

impl FakeMemory {
    /// Adds a readable and writable region of whole pages, and returns it for further changes.
    pub fn map(&mut self, range: Range<u64>, kind: RegionKind) -> &mut Region {
        assert!(range.start.is_multiple_of(PAGE) && range.end.is_multiple_of(PAGE));
        assert!(!range.is_empty() && range.end <= MAX_ADDRESS);
        assert!(overlapping(&self.regions, range.clone()).is_empty(), "{range:x?} is mapped");
        let index = self.regions.partition_point(|region| region.range.start < range.start);
        let region = Region { range, kind, readable: true, writable: true, ..Region::default() };
        self.regions.insert(index, region);
        &mut self.regions[index]
    }

    pub fn write(&mut self, address: u64, words: &[u64]) {
        self.write_bytes(address, words.as_bytes());
    }

    /// Makes the pages resident. Bytes outside every region, or in swap, are dropped.
    pub fn write_bytes(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() && address < MAX_ADDRESS {
            let offset = (address % PAGE) as usize;
            let (piece, rest) = bytes.split_at(bytes.len().min(PAGE as usize - offset));
            if let Some(region) = self.regions.iter_mut().find(|r| r.range.contains(&address)) {
                let page = self.pages.entry(address - offset as u64).or_insert_with(|| {
                    region.resident_bytes += PAGE;
                    Some(Box::new([0; PAGE as usize]))
                });
                if let Some(page) = page {
                    page[offset..offset + piece.len()].copy_from_slice(piece);
                }
            }
            (address, bytes) = (address + piece.len() as u64, rest);
        }
    }

    /// Moves the resident pages that start in `range` to swap.
    pub fn swap_out(&mut self, range: Range<u64>) {
        for (address, page) in self.pages.range_mut(range) {
            let region = self.regions.iter_mut().find(|region| region.range.contains(address));
            if let (Some(_), Some(region)) = (page.take(), region) {
                region.resident_bytes -= PAGE;
                region.missing_bytes += PAGE;
            }
        }
    }
}

impl Memory for FakeMemory {
    fn regions(&self) -> &[Region] {
        &self.regions
    }

    fn threads(&self) -> &[Thread] {
        &self.threads
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        for region in overlapping(&self.regions, range.clone()).iter().filter(|r| r.is_private()) {
            let part = intersection(&range, &region.range);
            for (&start, page) in self.pages.range(part.start & !(PAGE - 1)..part.end) {
                let state = if page.is_some() { Page::Resident } else { Page::Missing };
                visit(intersection(&part, &(start..start + PAGE)), state);
            }
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        bytes.fill(0);
        let range = address..address.saturating_add(bytes.len() as u64);
        let private = overlapping(&self.regions, range.clone()).iter().filter(|r| r.is_private());
        let mapped = private.map(|region| intersection(&range, &region.range));
        let mut unread =
            bytes.len() - mapped.map(|part| part.end - part.start).sum::<u64>() as usize;
        self.pages(range, &mut |run, _| {
            let length = (run.end - run.start) as usize;
            match &self.pages[&(run.start & !(PAGE - 1))] {
                Some(page) => bytes[(run.start - address) as usize..][..length]
                    .copy_from_slice(&page[(run.start % PAGE) as usize..][..length]),
                None => unread += length,
            }
        });
        unread
    }
}
