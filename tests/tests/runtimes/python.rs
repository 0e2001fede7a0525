use memleak_process::memory::Memory;

use crate::{Counted, Holders, PLANTED, assert_close, core, live, python, start};

const CLASSES: [&str; 7] =
    ["Visitor", "Order", "Price", "Till.Receipt", "Basket", "Coupon", "Größe"];

fn assert_holders(memory: &dyn Memory) {
    let holders = Holders::of(memory);
    holders.assert("shop.Visitor", "shop.KNOWN_VISITORS (dict) -> here");
    holders.assert("shop.Order", "shop.RECENT (collections.deque) -> here");
    holders.assert("shop.Till.Receipt", "shop.Till.receipts (list) -> here");
    holders.assert("shop.Coupon", "seen in the closure of shop.count (set) -> here");
    holders.assert("shop.Basket", "local baskets in shop.serve (list) -> here");
    holders.assert("shop.Price", "shop.price (functools._lru_cache_wrapper) -> dict -> here");
    // Each visitor has a string of over 100 letters.
    let visitors = holders.held("shop.Visitor");
    assert!(visitors.retained_bytes > visitors.holdings[0].bytes + 140 * PLANTED, "{visitors:?}");
    assert!(!format!("{:?}", holders.0).contains("secret"));
    let lost: u64 = holders.0.iter().map(|held| held.unreferenced_bytes).sum();
    assert!(lost < 50_000, "{lost} bytes are called lost");
}

#[test]
fn counts_agree_with_the_collectors() {
    let mut target = start(&mut python(), &["plant"]);
    let counted = Counted::of(&live(&target));
    for class in CLASSES {
        let own = target.ask(&format!("own_count {class}")) as u64;
        assert_eq!(own, PLANTED);
        assert_close(counted.group(&format!("shop.{class}")).count, own);
    }
    assert_eq!((counted.0.name, counted.0.unread_bytes), ("python", 0));
}

#[test]
fn large_objects_are_counted_with_their_class() {
    let mut target = start(&mut python(), &[]);
    let before = Counted::of(&live(&target)).group("bytes").clone();
    target.ask(&format!("blobs {PLANTED}"));
    let memory = live(&target);
    let after = Counted::of(&memory).group("bytes").clone();
    assert_close(after.count - before.count, PLANTED);
    assert_close(after.bytes - before.bytes, PLANTED * (10_040 + PLANTED / 2));
    Holders::of(&memory).assert("bytes", "shop.BLOBS (list) -> here");
}

#[test]
fn holders_are_named_in_pythons_terms() {
    assert_holders(&live(&start(&mut python(), &["plant"])));
}

#[test]
fn the_attributes_of_a_subclass_of_int_or_str_are_held() {
    let holders = Holders::of(&live(&start(&mut python(), &["tagged"])));
    let lost = ["dict", "shop.Label"].map(|name| holders.held(name).unreferenced_bytes);
    assert!(lost.iter().all(|&bytes| bytes < 10_000), "{lost:?} bytes are called lost");
}

#[test]
fn pymalloc_may_be_switched_off() {
    let target = start(python().env("PYTHONMALLOC", "malloc"), &["plant"]);
    assert_close(Counted::of(&live(&target)).group("shop.Visitor").count, PLANTED);
    assert_holders(&live(&target));
}

#[test]
fn a_leaked_reference_is_unreferenced_even_with_a_weak_one() {
    let target = start(&mut python(), &["leak"]);
    let holders = Holders::of(&live(&target));
    holders.assert("shop.Label", "a reference that native code leaked");
    let labels = holders.held("shop.Label");
    assert!(labels.unreferenced_bytes >= labels.holdings[0].bytes);
    let strings = holders.held("str").holdings.iter().find(|holding| holding.root.is_lost());
    // The interpreter leaks a few strings of its own.
    assert!((PLANTED * 9 / 10..PLANTED * 11 / 10).contains(&strings.unwrap().count), "{strings:?}");
}

#[test]
fn a_cycle_is_garbage_unless_the_collector_is_off() {
    let mut target = start(&mut python(), &["cycles"]);
    for (state, is_garbage) in [("waits for the collector", true), ("nothing else reaches", false)]
    {
        let holders = Holders::of(&live(&target));
        holders.assert(
            "shop.Session",
            &format!("a cycle that {state}: shop.Session -> list -> shop.Session"),
        );
        let held = holders.held("shop.Session");
        assert_eq!(
            (held.garbage_bytes > 0, held.unreferenced_bytes == 0),
            (is_garbage, is_garbage)
        );
        target.ask("disable 0");
    }
}

mod host {
    use super::*;

    #[test]
    fn a_core_file_gives_the_same() {
        let memory = core(&start(&mut python(), &["plant"]));
        assert_close(Counted::of(&memory).group("shop.Visitor").count, PLANTED);
        assert_holders(&memory);
    }
}
