use memleak_process::memory::Memory;
use memleak_process::runtime::Kind;

use crate::{Counted, Holders, PLANTED, assert_close, core, live, perl, start};

fn assert_holders(memory: &dyn Memory) {
    let holders = Holders::of(memory);
    holders.assert("Shop::Visitor", "%Shop::visitors (HASH) -> here");
    holders.assert("Shop::Order", "my @orders in the main program (ARRAY) -> here");
    holders.assert("Shop::Coupon", "my %coupons in Shop::remember (HASH) -> here");
    // Each visitor has a string of over 1,000 letters.
    let retained = holders.held("Shop::Visitor").retained_bytes;
    assert!((1000..1400).contains(&(retained / PLANTED)), "{retained}");
    assert_eq!(holders.held("SCALAR").part_of, Some(Kind::Type("Shop::Visitor".into())));
    assert!(!format!("{:?}", holders.0).contains("secret"));
    let lost: u64 = holders.0.iter().map(|held| held.unreferenced_bytes).sum();
    assert!(lost < 10_000, "{lost} bytes are called lost");
}

#[test]
fn counts_agree_with_perls_own() {
    let mut target = start(&mut perl(), &["plant"]);
    let left = target.ask("thin 0") as u64;
    assert_eq!(left, PLANTED * 2 / 3);
    let counted = Counted::of(&live(&target));
    assert_close(counted.group("Shop::Visitor").count, left);
    assert_close(counted.group("Shop::Order").count, PLANTED);
    assert_close(counted.group("Shop::Coupon").count, PLANTED);
    assert_eq!((counted.0.name, counted.0.unread_bytes), ("perl", 0));
    assert!(counted.0.free_bytes > 100 * PLANTED / 3);
}

#[test]
fn holders_are_named_in_perls_terms() {
    assert_holders(&live(&start(&mut perl(), &["plant"])));
}

#[test]
fn an_object_that_holds_a_closure_that_holds_it_is_a_cycle() {
    let target = start(&mut perl(), &["cycles"]);
    let holders = Holders::of(&live(&target));
    let way = "a cycle that nothing else reaches: Shop::Session -> CODE -> Shop::Session";
    holders.assert("Shop::Session", way);
    let held = holders.held("Shop::Session");
    assert!(held.unreferenced_bytes >= held.holdings[0].bytes);
    assert!(!format!("{:?}", holders.0).contains("Shop::Mended"));
}

#[test]
fn a_leaked_reference_is_unreferenced() {
    let target = start(&mut perl(), &["leak"]);
    Holders::of(&live(&target)).assert("Shop::Label", "a reference that native code leaked");
}

mod host {
    use super::*;

    #[test]
    fn a_core_file_gives_the_same() {
        let memory = core(&start(&mut perl(), &["plant"]));
        assert_close(Counted::of(&memory).group("Shop::Visitor").count, PLANTED);
        assert_holders(&memory);
    }
}
