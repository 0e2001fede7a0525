use std::time::Duration;

use memleak_common::accounting::Block;
use memleak_common::class::SizeClass;
use memleak_common::control::Weight;
use memleak_common::counters::ClassCounters;
use memleak_common::stack::StackId;

use super::*;
use crate::model::{Age, Judgement, Young};

const SECOND: u64 = 1_000_000_000;

fn block(stack: u64, size: u64, second: u64) -> Block {
    Block {
        size,
        born: second * SECOND,
        stack: StackId(stack),
        weight: Weight::ONE,
        class: SizeClass::of_chunk_request(size),
        ..zerocopy::FromZeros::new_zeroed()
    }
}

fn site(id: u64, verdict: Verdict, bytes_per_second: f64) -> Site {
    let judgement =
        Judgement { verdict, bytes_per_second: Some(bytes_per_second), ..Judgement::default() };
    Site { id: SiteHash(id), bytes: u64::MAX, count: u64::MAX, judgement, ..Site::default() }
}

fn rows(sizes: &Sizes) -> Vec<(u64, u64, f64)> {
    sizes.growing.iter().map(|row| (row.size, row.count, row.blocks_per_minute.round())).collect()
}

#[test]
fn blocks_are_grouped_by_age_and_scaled_by_their_weights() {
    let mut summary = BlockSummary::new(100 * SECOND, Duration::from_millis(500));
    summary.add(&block(1, 10, 100));
    summary.add(&Block { weight: Weight(4 * Weight::ONE.0), ..block(1, 20, 70) });
    let mut site = site(1, Verdict::Stable, 0.0);
    summary.describe(StackId(1), &mut site);
    let age = |under_seconds, bytes, count| Age { under_seconds, bytes, count };
    assert_eq!(site.ages, [age(1, 10, 1), age(10, 0, 0), age(60, 80, 4)]);
    assert_eq!(site.young, Young { bytes: 10, count: 1 });
    assert_eq!(site.sizes, [SizeCount { size: 20, count: 4 }, SizeCount { size: 10, count: 1 }]);
}

#[test]
fn only_the_leaked_size_grows_though_its_site_also_has_a_cache_and_blocks_in_flight() {
    let mut summary = BlockSummary::new(100 * SECOND, Duration::ZERO);
    let mut classes = vec![ClassCounters::default(); SizeClass::COUNT as usize];
    for second in 0..100 {
        for (stack, size, born) in
            [(1, 1508, second), (1, 4000, second), (1, 64, 99), (2, 900, second)]
        {
            summary.add(&block(stack, size, born));
        }
    }
    classes[usize::from(SizeClass::of_chunk_request(4000).0)].unknown_frees = 99;
    summary.describe(StackId(1), &mut site(7, Verdict::Growing, 1508.0));
    summary.describe(StackId(2), &mut site(8, Verdict::Turnover, 5.0));
    let mut requests = [0; 64];
    (requests[0], requests[2]) = (3, 5);
    let sizes = summary.sizes(&requests, &classes);
    assert_eq!(rows(&sizes), [(1508, 100, 60.0)]);
    assert_eq!(sizes.growing[0].sites, [SiteHash(7)]);
    let buckets: Vec<_> = sizes.requests.iter().map(|b| (b.from, b.to, b.count)).collect();
    assert_eq!(buckets, [(0, 1, 3), (2, 3, 0), (4, 7, 5)]);
}

#[test]
fn a_common_size_stands_out_among_more_sizes_than_can_be_counted() {
    let mut summary = BlockSummary::new(SECOND, Duration::ZERO);
    for index in 0..300_000 {
        summary.add(&block(1, if index % 100 == 0 { 1508 } else { 2000 + index }, 0));
    }
    let mut site = site(1, Verdict::Stable, 0.0);
    summary.describe(StackId(1), &mut site);
    assert_eq!(site.sizes[0], SizeCount { size: 1508, count: 3000 });
}

/// A leak of 100-byte blocks, and a cache of 500-byte ones that replace older ones.
fn stored(blocks: u64) -> View {
    let sites =
        [(100, Verdict::Growing, 100), (500, Verdict::Undecided, 0)].map(|(size, verdict, net)| {
            let mut site = site(size, verdict, net as f64);
            site.judgement.net_bytes = Some(net * blocks as i64);
            Site { bytes: size * blocks, sizes: vec![SizeCount { size, count: blocks }], ..site }
        });
    let requests = vec![SizeBucket { from: 64, to: 127, count: blocks }];
    View {
        sites: sites.into(),
        sizes: Some(Sizes { requests, growing: Vec::new() }),
        ..View::default()
    }
}

#[test]
fn a_diff_counts_what_came_in_between() {
    let sizes = between(&stored(10), &stored(40), 30.0, true).unwrap();
    assert_eq!((rows(&sizes), sizes.requests[0].count), (vec![(100, 40, 60.0)], 30));
    assert_eq!(between(&stored(10), &stored(40), 30.0, false), stored(40).sizes);
}

#[test]
fn a_trend_takes_its_rates_from_the_verdicts() {
    assert_eq!(rows(&over_trend(&stored(40), &stored(40).sites).unwrap()), [(100, 40, 60.0)]);
}

#[test]
fn an_estimated_sites_records_are_scaled_to_its_bytes() {
    for (bytes, counts) in [(5000, vec![50]), (0, vec![])] {
        let mut summary = BlockSummary::new(0, Duration::ZERO);
        summary.add(&block(1, 100, 0));
        let mut site = Site { bytes, bytes_low: Some(0), ..Site::default() };
        summary.describe(StackId(1), &mut site);
        assert_eq!(site.ages.iter().map(|age| age.count).collect::<Vec<_>>(), counts);
        assert_eq!(site.sizes.iter().map(|size| size.count).collect::<Vec<_>>(), counts);
    }
}
