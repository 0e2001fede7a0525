//! What a hunt makes of a snapshot's groups and sites.

use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;

use super::Hunt;
use super::attribute::Attribution;
use crate::analysis::estimate::ratio;
use crate::analysis::verdict::UNPROVEN;
use crate::model::{Pattern, SiteHash, Snapshot, Verdict};
use crate::units;

impl Hunt {
    /// Gives the growing groups their sites, and those sites their groups' verdicts and rates.
    pub fn apply(
        &self,
        snapshot: &mut Snapshot,
        seconds: f64,
        site_id: impl Fn(StackId) -> Option<SiteHash>,
    ) {
        let Snapshot { heap: Some(heap), census: Some(census), .. } = snapshot else {
            return;
        };
        let mut answers = FxHashMap::default();
        let is_aimed_at =
            |groups: &Vec<_>| super::classes(groups[0]).any(|it| self.classes.contains_key(&it));
        for groups in super::targets(census, seconds).into_iter().filter(is_aimed_at) {
            let (attribution, grows) =
                (self.attribute(&groups), groups[0].judgement.verdict == Verdict::Growing);
            answers.extend(groups.iter().map(|group| (group.key, (attribution.clone(), grows))));
        }
        let answered: Vec<_> = answers.keys().copied().collect();
        let mut rates = FxHashMap::<SiteHash, [f64; 3]>::default();
        for group in &mut census.groups {
            let Some((attribution, grows)) = answers.remove(&group.key) else { continue };
            let Attribution { sure, candidates, wait_seconds } = attribution;
            let stacks = sure.iter().map(|&(stack, _)| stack).chain(candidates);
            group.sites = stacks.filter_map(&site_id).collect();
            group.seconds_to_site = wait_seconds.map(f64::ceil);
            let rate = group.judgement.rate().filter(|_| grows).unwrap_or_default();
            for (id, share) in
                sure.into_iter().filter_map(|(it, share)| Some((site_id(it)?, share)))
            {
                let parts = rates.entry(id).or_default().iter_mut();
                parts.zip(rate).for_each(|(sum, all)| *sum += all * share);
            }
        }
        let growing = || census.groups.iter().filter(|group| group.judgement.is_finding());
        for site in &mut heap.sites {
            // A candidate is not cleared by the many blocks that it frees.
            let is_cleared = matches!(site.judgement.verdict, Verdict::Stable | Verdict::Turnover);
            if is_cleared
                && growing().any(|it| answered.contains(&it.key) && it.sites.contains(&site.id))
            {
                site.judgement.set_pattern(Pattern::Unproven, UNPROVEN.into());
            }
            let Some(&rate) = rates.get(&site.id).filter(|rate| rate[1] > 0.0) else { continue };
            let [low, gained, high] = rate.map(|rate| rate * seconds);
            let judgement = &mut site.judgement;
            let evidence = format!(
                "its blocks are the ones that stay, in a size of which the census has gained {}",
                units::bytes(gained)
            );
            judgement.set_pattern(Pattern::Climbing, evidence);
            judgement.set_rate(Some(rate));
            [judgement.net_bytes_low, judgement.net_bytes, judgement.net_bytes_high] =
                [low, gained, high].map(|bytes| Some(bytes as i64));
            judgement.series = heap
                .timeline
                .iter()
                .flat_map(|it| &it.seconds)
                .map(|at| Some((at * rate[1]) as i64))
                .collect();
            // What it keeps of a size whose blocks also die is better known than what it holds.
            if (site.bytes as f64) < gained {
                let size = site
                    .allocated_bytes
                    .zip(site.allocated_count)
                    .map_or(0.0, |(bytes, count)| ratio(bytes as f64, count as f64));
                let count = ratio(gained, size).ceil() as u64;
                heap.bytes += gained as u64 - site.bytes;
                heap.count += count.saturating_sub(site.count);
                (site.bytes, site.count) = (gained as u64, count.max(site.count));
                site.bytes_high = site.bytes_high.max(Some(site.bytes));
            }
            site.bytes_low = site.bytes_low.max(Some((low as u64).min(site.bytes)));
        }
        heap.bytes_low = heap.bytes_low.and(heap.sites.iter().map(|site| site.bytes_low).sum());
        heap.bytes_high = heap.bytes_high.map(|high| high.max(heap.bytes));
    }
}
