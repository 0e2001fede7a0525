//! The sizes whose live count is growing, in a trace and between stored snapshots.

mod summary;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

pub use self::summary::BlockSummary;
use crate::model::{GrowingSize, Site, SiteHash, SizeBucket, SizeCount, Sizes, Verdict, View};

const MAX_GROWING: usize = 20;
/// Fewer blocks are one buffer that is being resized, or chance.
const FEWEST_GROWING: u64 = 3;

/// The sizes of a `diff`: the requests in between, and the sizes of which there are more blocks at
/// sites whose net bytes rose.
pub fn between(old: &View, new: &View, seconds: f64, same_run: bool) -> Option<Sizes> {
    let mut requests = new.sizes.as_ref()?.requests.clone();
    for earlier in old.sizes.iter().filter(|_| same_run).flat_map(|sizes| &sizes.requests) {
        if let Some(bucket) = requests.iter_mut().find(|bucket| bucket.from == earlier.from) {
            bucket.count = bucket.count.saturating_sub(earlier.count);
        }
    }
    if !same_run {
        // Each run counts from its own attach, so their counts cannot be subtracted.
        return Some(Sizes { requests, growing: new.sizes.as_ref()?.growing.clone() });
    }
    let before: FxHashMap<_, _> = old.sites.iter().map(|site| (site.id, site)).collect();
    let net = |site: &Site| site.judgement.net_bytes.map_or(site.bytes as f64, |net| net as f64);
    let mut table = Table::default();
    for site in new.sites.iter().filter(|site| !site.judgement.ignored && seconds > 0.0) {
        let before = before.get(&site.id);
        let gained = net(site) - before.map_or(0.0, |site| net(site));
        let added = site.bytes as f64 - before.map_or(0.0, |site| site.bytes as f64);
        if gained <= 0.0 || added <= 0.0 || site.judgement.verdict == Verdict::Turnover {
            continue;
        }
        for now in site.sizes.iter().filter(|now| now.count >= FEWEST_GROWING) {
            let then = before.and_then(|site| site.sizes.iter().find(|then| then.size == now.size));
            let more = now.count.saturating_sub(then.map_or(0, |then| then.count));
            table.add(
                site.id,
                now.size,
                now.count,
                more as f64 * (gained / added).min(1.0) / seconds,
            );
        }
    }
    Some(Sizes { requests: trimmed(requests), growing: table.rows() })
}

/// The sizes of a `trend`: the newest snapshot's requests, and the commonest sizes of the sites
/// that grew over the whole of it.
pub fn over_trend(newest: &View, judged: &[Site]) -> Option<Sizes> {
    let mut table = Table::default();
    for (site, rate) in judged.iter().filter_map(|site| Some((site, growth_rate(site)?))) {
        let listed: f64 = site.sizes.iter().map(|s| s.size as f64 * s.count as f64).sum();
        let bytes = listed.max(site.bytes as f64).max(1.0);
        for &SizeCount { size, count } in site.sizes.iter().filter(|s| s.count >= FEWEST_GROWING) {
            table.add(site.id, size, count, rate * count as f64 / bytes);
        }
    }
    Some(Sizes { requests: newest.sizes.as_ref()?.requests.clone(), growing: table.rows() })
}

fn growth_rate(site: &Site) -> Option<f64> {
    site.judgement.bytes_per_second.filter(|_| site.judgement.verdict == Verdict::Growing)
}

/// Without the empty buckets at either end.
fn trimmed(mut buckets: Vec<SizeBucket>) -> Vec<SizeBucket> {
    while buckets.pop_if(|bucket| bucket.count == 0).is_some() {}
    buckets.into_iter().skip_while(|bucket| bucket.count == 0).collect()
}

/// By size, each site's live blocks and how many it adds a second.
#[derive(Default)]
struct Table(FxHashMap<u64, Vec<(SiteHash, u64, f64)>>);

impl Table {
    fn add(&mut self, site: SiteHash, size: u64, count: u64, per_second: f64) {
        if per_second > 0.0 {
            self.0.entry(size).or_default().push((site, count, per_second));
        }
    }

    fn rows(self) -> Vec<GrowingSize> {
        let rows = self.0.into_iter().map(|(size, mut sites)| {
            sites.sort_by(|a, b| b.2.total_cmp(&a.2));
            GrowingSize {
                size,
                count: sites.iter().fold(0, |sum, site| site.1.saturating_add(sum)),
                blocks_per_minute: 60.0 * sites.iter().map(|site| site.2).sum::<f64>(),
                sites: sites.iter().map(|site| site.0).collect(),
            }
        });
        let mut rows: Vec<_> = rows.collect();
        let bytes = |row: &GrowingSize| row.blocks_per_minute * row.size as f64;
        rows.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)).then(a.size.cmp(&b.size)));
        rows.truncate(MAX_GROWING);
        rows
    }
}
