//! The runtimes as heaps of the whole census.

use std::ops::ControlFlow;

use memleak_process::heap::{Census, Counter, Diagnostic, Holders, Holding, MAPPINGS, NoSymbols};
use memleak_tests::Target;

use crate::{PLANTED, assert_close, live, perl, python, start};

struct Whole(Census, Holders);

impl Whole {
    fn of(target: &Target) -> Self {
        let (memory, go_on) = (live(target), |_| ControlFlow::Continue(()));
        let found =
            Counter::default().count_with_holders(&memory, &mut NoSymbols, &go_on, <_>::default());
        found.map(|(census, holders)| Self(census, holders)).unwrap()
    }

    #[track_caller]
    fn index(&self, key: &str) -> usize {
        self.0.groups.iter().position(|group| group.key == key).expect(key)
    }

    #[track_caller]
    fn holding(&self, key: &str) -> &Holding {
        &self.1.groups[self.index(key)]
    }

    /// Checks that each resident byte is counted once, and that `heap` has most of them.
    #[track_caller]
    fn assert_is_mostly(&self, heap: &str) {
        let Self(census, holders) = self;
        let mappings = census.groups.iter().filter(|group| group.heap == MAPPINGS);
        let heaps: u64 = census.heaps.iter().map(|heap| heap.resident_bytes).sum();
        assert_close(
            heaps + mappings.map(|g| g.resident_bytes).sum::<u64>(),
            census.resident_bytes,
        );
        let own = census.heaps.iter().find(|own| own.name == heap).unwrap();
        assert!(
            own.resident_bytes.abs_diff(own.bytes + own.free_bytes) < own.bytes / 20,
            "{own:?}"
        );
        for (group, holding) in census.groups.iter().zip(&holders.groups) {
            let bytes = group.bytes.max(holding.retained_bytes);
            assert!(group.heap == heap || bytes < own.bytes / 4, "{group:?} {holding:?}");
        }
        assert_eq!(census.diagnostics, []);
    }

    #[track_caller]
    fn assert_held(&self, key: &str, way: &str) {
        assert_close(self.0.groups[self.index(key)].count, PLANTED);
        assert_eq!(
            self.holding(key).held_through(&self.0.groups, &|_| String::new()).unwrap(),
            way
        );
    }
}

#[test]
fn pythons_objects_are_groups_and_are_counted_once() {
    let whole = Whole::of(&start(&mut python(), &["plant", "blobs", "cycles"]));
    whole.assert_is_mostly("python");
    whole.assert_held("python/shop.Visitor", "shop.KNOWN_VISITORS (dict) -> here");
    let visitors = whole.holding("python/shop.Visitor");
    assert_eq!(visitors.held_by[0].0.to_string(), "shop.KNOWN_VISITORS");
    let sessions = whole.holding("python/shop.Session");
    assert!(sessions.garbage_bytes > 0 && sessions.unreferenced_bytes == 0, "{sessions:?}");
}

#[test]
fn perls_values_are_groups_and_are_counted_once() {
    let whole = Whole::of(&start(&mut perl(), &["plant", "cycles"]));
    whole.assert_is_mostly("perl");
    whole.assert_held("perl/Shop::Visitor", "%Shop::visitors (HASH) -> here");
    assert_eq!(whole.holding("perl/SCALAR").part_of, Some(whole.index("perl/Shop::Visitor")));
    assert_eq!(whole.holding("perl/CODE").part_of, Some(whole.index("perl/Shop::Session")));
    assert!(whole.holding("perl/Shop::Session").unreferenced_bytes > 0);
}

#[test]
fn all_that_a_perl_closure_allocates_is_counted_with_it() {
    let in_malloc = |functions| {
        let Whole(census, _) = Whole::of(&start(&mut perl(), functions));
        census.groups.iter().filter(|it| it.heap == "glibc").map(|it| it.count).sum::<u64>()
    };
    let (before, after) = (in_malloc(&[]), in_malloc(&["cycles"]));
    assert!(after < before + crate::PLANTED / 10, "{before} blocks, then {after}");
}

#[test]
fn an_unsupported_runtime_is_a_diagnostic() {
    let Whole(census, _) = Whole::of(&start(python().env("PYTHONMALLOC", "debug"), &[]));
    assert!(census.diagnostics.iter().any(|note| matches!(note, Diagnostic::Runtime(_))));
    assert!(census.groups.iter().all(|group| group.heap != "python"));
}
