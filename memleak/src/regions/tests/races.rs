//! Records that come late, out of order or not at all, and pages that come in groups.

use memleak_common::event::{MappingCall, Syscall};
use memleak_common::stack::StackId;

use super::super::holdings::{Holdings, Taken};
use super::super::listing::Listed;
use super::super::pagemap::{Content, Entry};
use super::super::space::Space;
use super::{bytes, call};

fn map(page: usize, pages: usize, stack: u64, time: u64) -> MappingCall {
    call(Syscall::Mmap, [0, bytes(pages), 3, libc::MAP_ANONYMOUS as u64], bytes(page), stack, time)
}

fn remap(from: usize, pages: usize, to: usize, new_pages: usize, time: u64) -> MappingCall {
    call(Syscall::Mremap, [bytes(from), bytes(pages), bytes(new_pages), 0], bytes(to), 9, time)
}

fn listed(page: usize, pages: usize) -> [Listed; 1] {
    [Listed { span: bytes(page)..bytes(page + pages), file: false, accessible: true, heap: false }]
}

/// Each stack with its pages, gross and net.
fn sites(holdings: &Holdings) -> Vec<[u64; 3]> {
    let levels = Taken::default().levels([holdings].into_iter()).into_iter();
    let pages = |amount: f64| amount as u64 / bytes(1);
    levels.map(|(site, l)| [site.stack.0, pages(l.bytes.value), pages(l.net_bytes.value)]).collect()
}

/// The faults view, when `frame` tells which of the first pages are resident, and where.
fn check(space: &mut Space, content: Content, frame: impl Fn(u64) -> Option<u64>) -> Vec<[u64; 3]> {
    let pages = space.pages.as_mut().unwrap();
    let entry = |page| Entry { content: frame(page).map(|_| content), frame: frame(page) };
    pages.replay(u64::MAX, &mut Taken::default());
    pages.check(
        |_| Some(std::array::from_fn(|page| entry(page as u64))),
        None,
        &mut Taken::default(),
    );
    sites(&pages.holdings())
}

#[test]
fn a_slow_munmap_spares_the_mapping_that_took_its_place() {
    let mut space = Space::new(true);
    space.apply(&map(10, 4, 1, 10));
    space.apply(&map(10, 2, 2, 30));
    space.fault(bytes(10), StackId(2), 1, 35);
    check(&mut space, Content::Private, |page| (page == 10).then_some(1));
    let unmap = call(Syscall::Munmap, [bytes(10), bytes(4), 0, 0], 0, 0, 20);
    space.apply(&MappingCall { returned: 40, ..unmap });
    assert_eq!(sites(&space.mappings.holdings()), [[2, 2, 2]]);
    assert_eq!(check(&mut space, Content::Private, |page| (page == 10).then_some(1)), [[2, 1, 1]]);
}

#[test]
fn an_older_mapping_is_charged_only_its_growth_whenever_the_list_was_read() {
    for (listed, read_at) in [(listed(10, 100), 5), (listed(200, 101), 50)] {
        let mut space = Space::new(false);
        space.mappings.adopt(&listed, read_at);
        space.apply(&remap(10, 100, 200, 101, 10));
        assert_eq!(sites(&space.mappings.holdings()), [[9, 101, 1]]);
    }
}

#[test]
fn a_lost_munmap_is_healed_but_a_move_on_its_way_is_not_mistaken_for_one() {
    let mut space = Space::new(true);
    space.mappings.adopt(&listed(10, 4), 0);
    space.apply(&map(20, 2, 1, 10));
    space.fault(bytes(11), StackId(3), 1, 15);
    let moved = |page| (page == 31).then_some(1);
    space.mappings.compare(&listed(30, 4));
    assert!(check(&mut space, Content::Private, moved).is_empty());
    space.apply(&remap(10, 4, 30, 4, 20));
    space.mappings.compare(&listed(30, 4));
    assert_eq!(sites(&space.mappings.holdings()), [[9, 4, 0]]);
    assert_eq!(check(&mut space, Content::Private, moved), [[3, 1, 1]]);
}

#[test]
fn a_huge_page_goes_to_its_toucher_and_scattered_neighbours_do_not() {
    for (stride, pages) in [(1, 512), (3, 1)] {
        let mut space = Space::new(true);
        space.fault(bytes(77), StackId(1), 1, 10);
        let sites = check(&mut space, Content::Private, |page| Some(4096 + page * stride));
        assert_eq!(sites, [[1, pages, pages]]);
    }
}

#[test]
fn a_huge_page_in_the_place_of_an_unmapped_one_changes_hands_whole() {
    let mut space = Space::new(true);
    space.fault(bytes(0), StackId(1), 1, 10);
    check(&mut space, Content::Private, |page| Some(4096 + page));
    space.apply(&call(Syscall::Munmap, [0, bytes(512), 0, 0], 0, 0, 20));
    space.fault(bytes(300), StackId(2), 1, 30);
    assert_eq!(check(&mut space, Content::Private, |page| Some(4096 + page)), [[2, 512, 512]]);
}

#[test]
fn a_files_pages_come_in_the_window_around_the_fault() {
    let mut space = Space::new(true);
    space.fault(bytes(20), StackId(1), 1, 10);
    let cached = |page| (page < 64 && page != 17).then_some(page * 3 + 1);
    assert_eq!(check(&mut space, Content::File, cached), [[1, 15, 15]]);
}
