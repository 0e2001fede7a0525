//! The holdings against a model that has a cell for each page.

use std::collections::BTreeMap;
use std::ops::Range;

use memleak_common::event::Syscall;
use memleak_common::stack::{StackId, View};
use memleak_report::model::Backing;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::super::holdings::{Holdings, Taken};
use super::super::listing::Listed;
use super::super::pagemap::{CHUNK_PAGES, Content, Entries, Entry};
use super::super::segment::Segment;
use super::super::space::Space;
use super::{bytes, call};

const PAGES: usize = 48;
/// The model straddles two chunks.
const FIRST: usize = CHUNK_PAGES - PAGES / 2;

#[derive(Clone, Copy, Debug)]
struct Cell {
    /// `None` from before the attach, here and in `toucher`.
    mapper: Option<u64>,
    file: bool,
    accessible: bool,
    resident: bool,
    toucher: Option<u64>,
}

#[derive(Clone, Debug)]
enum Action {
    Map { file: bool, accessible: bool },
    Unmap,
    Remap { to: Range<usize>, in_place: bool, keeps_source: bool },
    Protect(bool),
    Touch,
    Discard,
    Refresh,
}

fn address(page: usize) -> u64 {
    bytes(FIRST + page)
}

/// Plays the kernel, and tells `space` what the probes would.
struct Kernel {
    cells: [Option<Cell>; PAGES],
    space: Space,
    time: u64,
}

impl Kernel {
    fn act(&mut self, pages: Range<usize>, action: Action, stack: u64) {
        self.time += 10;
        // The kernel rounds lengths up.
        let (start, length) = (address(pages.start), bytes(pages.len()) - stack);
        let cells = &mut self.cells[pages.clone()];
        let (syscall, arguments, result) = match action {
            Action::Map { file, accessible } => {
                let fixed = if cells.iter().any(Option::is_some) { libc::MAP_FIXED } else { 0 };
                let flags = fixed | if file { 0 } else { libc::MAP_ANONYMOUS };
                cells.fill(Some(Cell {
                    mapper: Some(stack),
                    file,
                    accessible,
                    resident: false,
                    toucher: None,
                }));
                (Syscall::Mmap, [0, length, accessible.into(), flags as u64], start)
            }
            Action::Unmap => {
                cells.fill(None);
                (Syscall::Munmap, [start, length, 0, 0], 0)
            }
            Action::Remap { to, in_place, keeps_source } => {
                let keeps_source = keeps_source && !in_place;
                let first = if in_place { pages.start } else { to.start };
                let to = first..first + if keeps_source { pages.len() } else { to.len() };
                if self.remap(pages, to.clone(), keeps_source, stack).is_none() {
                    return;
                }
                let flags = if keeps_source { libc::MREMAP_DONTUNMAP } else { 0 };
                (Syscall::Mremap, [start, length, bytes(to.len()), flags as u64], address(to.start))
            }
            Action::Protect(accessible) => {
                // Pages of a reservation are not looked for at the attach.
                let empty = cells.iter_mut().flatten().filter(|cell| !cell.resident);
                empty.for_each(|cell| cell.accessible = accessible);
                return self.refresh();
            }
            Action::Touch => {
                for (page, cell) in pages.zip(cells) {
                    if let Some(cell) =
                        cell.as_mut().filter(|c| c.accessible && !c.file && !c.resident)
                    {
                        (cell.resident, cell.toucher) = (true, Some(stack));
                        self.space.fault(address(page), StackId(stack), 1, self.time);
                    }
                }
                return;
            }
            Action::Discard => {
                return cells
                    .iter_mut()
                    .flatten()
                    .for_each(|c| (c.resident, c.toucher) = (false, None));
            }
            Action::Refresh => return self.refresh(),
        };
        self.space.apply(&call(syscall, arguments, result, stack, self.time));
    }

    /// Refuses what the kernel would.
    fn remap(
        &mut self,
        from: Range<usize>,
        to: Range<usize>,
        keeps_source: bool,
        stack: u64,
    ) -> Option<()> {
        let source: Vec<Cell> = self.cells[from.clone()].iter().copied().collect::<Option<_>>()?;
        let first = source[0];
        let uniform =
            source.iter().all(|c| (c.file, c.accessible) == (first.file, first.accessible));
        let room = if to.start == from.start {
            !keeps_source
                && self.cells.get(from.end..to.end.max(from.end))?.iter().all(Option::is_none)
        } else {
            to.end <= PAGES && (to.end <= from.start || from.end <= to.start)
        };
        (uniform && room).then_some(())?;
        let empty = |cell: Cell| Cell { resident: false, toucher: None, ..cell };
        for page in from {
            self.cells[page] = self.cells[page].filter(|_| keeps_source).map(empty);
        }
        for (index, page) in to.enumerate() {
            let cell = source.get(index).copied().unwrap_or(empty(first));
            self.cells[page] = Some(Cell { mapper: Some(stack), ..cell });
        }
        Some(())
    }

    fn listed(&self) -> Vec<Listed> {
        let cells = self.cells.iter().enumerate();
        let listed = cells.filter_map(|(page, &cell)| {
            let Cell { file, accessible, .. } = cell?;
            Some(Listed { span: address(page)..address(page + 1), file, accessible, heap: false })
        });
        listed.collect()
    }

    fn pagemap(&self) -> impl Fn(u64) -> Option<Entries> + use<> {
        let cells = self.cells;
        move |chunk| {
            Some(std::array::from_fn(|index| {
                let page = (chunk as usize * CHUNK_PAGES + index).wrapping_sub(FIRST);
                let resident = cells.get(page).is_some_and(|cell| cell.is_some_and(|c| c.resident));
                Entry {
                    content: resident.then_some(Content::Private),
                    frame: resident.then_some(1),
                }
            }))
        }
    }

    fn refresh(&mut self) {
        let (listed, pagemap) = (self.listed(), self.pagemap());
        self.space.mappings.compare(&listed);
        self.space.refresh_ranges(false);
        let pages = self.space.pages.as_mut().unwrap();
        pages.replay(self.time + 5, &mut Taken::default());
        assert!(pages.check(pagemap, None, &mut Taken::default()));
        self.space.holdings[View::Faults as usize] = pages.holdings();
    }

    fn total(&self, counts: impl Fn(&Cell) -> bool) -> u64 {
        bytes(self.cells.iter().flatten().filter(|cell| counts(cell)).count())
    }

    fn by_site(
        &self,
        site: impl Fn(&Cell) -> Option<(u64, Backing)>,
    ) -> BTreeMap<(u64, Backing), u64> {
        let mut sites = BTreeMap::new();
        for site in self.cells.iter().flatten().filter_map(site) {
            *sites.entry(site).or_default() += bytes(1);
        }
        sites
    }
}

fn by_site(holdings: &Holdings) -> BTreeMap<(u64, Backing), u64> {
    let levels = Taken::default().levels([holdings].into_iter()).into_iter();
    levels
        .map(|(site, level)| ((site.stack.0, site.backing.unwrap()), level.bytes.value as u64))
        .collect()
}

fn total(holdings: &Holdings) -> u64 {
    holdings.held.values().map(|held| held.bytes).sum()
}

fn actions(most: usize) -> impl Strategy<Value = Vec<(Range<usize>, Action, u64)>> {
    let pages =
        || (0..PAGES, 1..12usize).prop_map(|(start, length)| start..PAGES.min(start + length));
    let often = || prop::bool::weighted(0.8);
    let action = prop_oneof![
        4 => (often(), often()).prop_map(|(anonymous, accessible)| Action::Map { file: !anonymous, accessible }),
        2 => Just(Action::Unmap),
        6 => (pages(), any::<bool>(), often())
            .prop_map(|(to, in_place, moves)| Action::Remap { to, in_place, keeps_source: !moves }),
        1 => often().prop_map(Action::Protect),
        4 => Just(Action::Touch),
        1 => Just(Action::Discard),
        1 => Just(Action::Refresh),
    ];
    prop::collection::vec((pages(), action, 1..5u64), 0..most)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..Default::default() })]

    #[test]
    fn mappings_and_pages_match_the_model(before in actions(20), after in actions(40)) {
        let mut kernel = Kernel { cells: [None; PAGES], space: Space::new(true), time: 0 };
        for (pages, action, stack) in before {
            kernel.act(pages, action, stack);
        }
        kernel.cells.iter_mut().flatten().for_each(|cell| (cell.mapper, cell.toucher) = (None, None));
        let (listed, pagemap, time) = (kernel.listed(), kernel.pagemap(), kernel.time);
        let (mapped, resident) = (kernel.total(|_| true), kernel.total(|cell| cell.resident));
        kernel.space = Space::new(true);
        kernel.space.mappings.adopt(&listed, time);
        kernel.space.pages.as_mut().unwrap().adopt(&listed, pagemap, || time);

        for (pages, action, stack) in after {
            kernel.act(pages, action, stack);
        }
        kernel.refresh();

        let mmap = &kernel.space.holdings[View::Mmap as usize];
        prop_assert_eq!(by_site(mmap), kernel.by_site(|cell| {
            let usable = if cell.file { Backing::File } else { Backing::Anonymous };
            Some((cell.mapper?, if cell.accessible { usable } else { Backing::Reserved }))
        }));
        prop_assert_eq!(mapped + total(mmap) - mmap.replaced, kernel.total(|_| true));
        let faults = &kernel.space.holdings[View::Faults as usize];
        prop_assert_eq!(by_site(faults), kernel.by_site(|cell| Some((cell.toucher?, Backing::Anonymous))));
        prop_assert_eq!(resident + total(faults) - faults.replaced, kernel.total(|cell| cell.resident));
    }

    #[test]
    fn the_segment_matches_the_model(origin in 0..20usize, moves in prop::collection::vec((0..40usize, 1..4u64), 0..30)) {
        let mut owners = vec![None; origin];
        let mut segment = Segment::default();
        segment.adopt(address(origin), 0);
        for (time, (end, stack)) in (1..).zip(moves) {
            owners.resize(end, Some(stack));
            segment.follow(&call(Syscall::Brk, [0; 4], 0, stack, time), address(end), true);
        }
        let holdings = segment.holdings();
        for (site, level) in Taken::default().levels([&holdings].into_iter()) {
            let owned = |from| owners.iter().skip(from).filter(|&&owner| owner == Some(site.stack.0)).count();
            prop_assert_eq!(level.bytes.value as u64, bytes(owned(0)));
            prop_assert_eq!(level.net_bytes.value as u64, bytes(owned(origin)));
        }
        prop_assert_eq!(bytes(origin) + total(&holdings) - holdings.replaced, bytes(owners.len()));
    }
}
