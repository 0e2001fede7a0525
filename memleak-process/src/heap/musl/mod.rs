//! The heap of musl 1.2.1 and later, whose allocator is called mallocng. See
//! `docs/internals/allocator-layouts.md`.

mod group;

use self::group::{Group, RECORD_WORDS};
use super::segregated::{Owned, end_of_run, globals, is_anonymous, resident_pages};
use super::{Visitor, Walker};
use crate::memory::{Memory, PAGE, WORD, Window};

/// An area is a page of groups' records, after a secret, a link to the next area, and this number.
const RECORDS_PER_AREA: u64 = 101;
const AREA_HEADER_WORDS: usize = 3;
const MAX_BATCH: usize = 1 << 17;

#[derive(Default)]
pub struct Musl {
    first_area: Option<Area>,
}

#[derive(Clone, Copy)]
struct Area {
    address: u64,
    secret: u64,
}

impl Area {
    fn matches(self, header: &[u64]) -> bool {
        header[0] == self.secret && header[2] as u32 == RECORDS_PER_AREA as u32
    }

    fn exists(&self, memory: &dyn Memory) -> bool {
        self.matches(&memory.words::<AREA_HEADER_WORDS>(self.address))
    }
}

impl Walker for Musl {
    fn name(&self) -> &'static str {
        "musl"
    }

    fn cure(&self) -> &'static str {
        "musl has no setting for this: it unmaps a group of slots only when all of them are free. \
         Look for the few long-lived blocks among many short-lived ones."
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        self.first_area =
            self.first_area.filter(|area| area.exists(memory)).or_else(|| find(memory));
        self.first_area.is_some()
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        let Some(mut area) = self.first_area else { return };
        let mut window = Window::new(memory, 32 << 10);
        let (mut groups, mut owned) = (Vec::new(), Owned::default());
        // Brent's way to notice a ring: `landmark` moves up to the current area ever more rarely.
        let mut landmark = 0;
        for count in 1..=resident_pages(memory) {
            let words = window.words(area.address, (PAGE / WORD) as usize);
            if !area.address.is_multiple_of(PAGE)
                || !area.matches(words)
                || area.address == landmark
            {
                break;
            }
            owned.add(area.address..area.address + PAGE, visitor);
            let addresses = (area.address + AREA_HEADER_WORDS as u64 * WORD..)
                .step_by(RECORD_WORDS * WORD as usize);
            let records = words[AREA_HEADER_WORDS..].chunks_exact(RECORD_WORDS).zip(addresses);
            groups.extend(
                records.filter_map(|(words, address)| Group::parse(memory, address, words)),
            );
            if count.is_power_of_two() {
                landmark = area.address;
            }
            area.address = words[1];
            if groups.len() + RECORDS_PER_AREA as usize > MAX_BATCH {
                visit(memory, &mut groups, visitor);
            }
            if !is_anonymous(memory, area.address, PAGE) {
                break;
            }
        }
        visit(memory, &mut groups, visitor);
        owned.finish(visitor);
    }
}

/// Empties `groups`, in the order that lets them be read in long runs.
fn visit(memory: &dyn Memory, groups: &mut Vec<Group>, visitor: &mut dyn Visitor) {
    groups.sort_unstable_by_key(|group| group.range().start);
    let mut window = Window::new(memory, Window::STREAMING);
    let (mut owned, mut ahead) = (Owned::default(), 0);
    for (index, group) in groups.iter().enumerate() {
        if group.has_small_slots() && ahead < group.range().end {
            let small = groups[index..].iter().filter(|group| group.has_small_slots());
            ahead = end_of_run(small.map(Group::range));
        }
        if group.visit(memory, &mut window, ahead, visitor) {
            owned.add(group.range(), visitor);
        }
    }
    owned.finish(visitor);
    groups.clear();
}

/// The allocator's one global starts with the secret. A few words on come the number of unused
/// records, two small numbers, and the first and last areas.
fn find(memory: &dyn Memory) -> Option<Area> {
    const MAX_CANDIDATES: usize = 256;
    let mut candidates = Vec::new();
    globals(memory, |_, words| {
        for words in words.windows(10) {
            // The page size is a member too where it is not fixed, as on arm64.
            if let &[with_page_size, without, _, _, _, unused, _, shift, address, last] = words
                && address != 0
                && (address | last).is_multiple_of(PAGE)
                && unused <= RECORDS_PER_AREA
                && shift < 64
                && is_anonymous(memory, address, PAGE)
                && is_anonymous(memory, last, PAGE)
                && candidates.len() < MAX_CANDIDATES
            {
                let secrets = [without, with_page_size].into_iter().filter(|&secret| secret != 0);
                candidates.extend(secrets.map(|secret| Area { address, secret }));
            }
        }
    });
    candidates.into_iter().find(|area| area.exists(memory))
}
