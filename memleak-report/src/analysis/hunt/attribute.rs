//! Whose blocks a growing group is made of.

use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;

use super::{Head, Hunt, classes};
use crate::analysis::estimate::ratio;
use crate::model::{Census, Group};

/// No site is named until the probes should have recorded so many of the leaked blocks. It takes
/// more to be sure that the leak is among the sites seen at all.
const MIN_EXPECTED: f64 = 3.0;
const SURELY_SEEN: f64 = 10.0;
const MIN_SURVIVORS: usize = 2;
/// For how long a site's blocks must have lasted: if it is alone in its class, if it is not, and if
/// other sites explain the growth without it.
const AGES: [f64; 3] = [3.0, 10.0, 30.0];

/// The sites of one group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attribution {
    /// Those that make it grow, each with its share.
    pub sure: Vec<(StackId, f64)>,
    /// If there are none, those that could, the likeliest first.
    pub candidates: Vec<StackId>,
    /// If more blocks are needed, how long those should take to come.
    pub wait_seconds: Option<f64>,
}

/// One site's blocks in a group's classes.
#[derive(Default)]
struct Evidence {
    ages: Vec<f64>,
    /// Of those that are alive: how many are known to be unreferenced, and how many to be held.
    lost: usize,
    held: usize,
    deaths: usize,
    longest_life: f64,
    settled: f64,
    made: f64,
}

impl Evidence {
    /// The odd change is allowed for: a leaked object may still be written to.
    fn keeps_all(&self) -> bool {
        self.deaths * 10 <= self.ages.len() && !self.ages.is_empty()
    }

    fn keeps_most(&self) -> bool {
        self.keeps_all() && self.made <= 2.0 * self.survivors()
    }

    fn survivors(&self) -> f64 {
        self.settled * ratio(self.ages.len() as f64, (self.ages.len() + self.deaths) as f64)
    }

    fn loses_all(&self) -> bool {
        self.lost > 3 * (self.held + self.deaths)
    }

    fn lost_blocks(&self) -> f64 {
        self.survivors() * ratio(self.lost as f64, (self.lost + self.held) as f64)
    }

    fn has_lasted(&self, seconds: f64) -> bool {
        self.ages.iter().filter(|&&age| age >= seconds).count() >= MIN_SURVIVORS
    }
}

impl Hunt {
    /// Whether a growing group has candidates that a search for holders could tell apart.
    pub fn waits_for_search(&self, census: &Census) -> bool {
        let waits = |groups: &Vec<&Group>| {
            groups[0].is_lost()
                && groups[0].judgement.is_finding()
                && !self.attribute(groups).candidates.is_empty()
        };
        super::targets(census, self.seconds).iter().any(waits)
    }

    /// `groups` is one of the [`targets`](super::targets).
    pub fn attribute(&self, groups: &[&Group]) -> Attribution {
        let classes: Vec<_> = groups.iter().copied().flat_map(classes).collect();
        let Some(coverage) = classes.first().and_then(|class| self.classes.get(class)) else {
            return Attribution::default();
        };
        let vtables = &groups[0].vtables;
        let is_of_type = |head: &Head| vtables.is_empty() || vtables.contains(&head[0]);
        let mut sites = FxHashMap::<StackId, Evidence>::default();
        for ((stack, _), watch) in self.sites.iter().filter(|((_, it), _)| classes.contains(it)) {
            // Some of its addresses may have gone to the type before they were first looked at.
            if 2 * watch.alive.values().filter(|block| is_of_type(&block.head)).count()
                <= watch.alive.len()
            {
                continue;
            }
            let site = sites.entry(*stack).or_default();
            site.longest_life = site.longest_life.max(watch.longest_life);
            for block in watch.alive.values() {
                site.ages.push(self.seconds - block.born);
                site.lost += usize::from(block.is_lost == Some(true));
                site.held += usize::from(block.is_lost == Some(false));
            }
            site.deaths += watch.deaths;
            (site.settled, site.made) = (site.settled + watch.settled, site.made + watch.made);
        }
        let mut sites: Vec<_> = sites.into_iter().collect();
        sites.sort_by(|(a_stack, a), (b_stack, b)| {
            let by_survivors = b.survivors().total_cmp(&a.survivors());
            b.keeps_all().cmp(&a.keeps_all()).then(by_survivors).then(a_stack.cmp(b_stack))
        });

        let gain = |it: &&Group| it.judgement.bytes_per_second.unwrap_or(0.0) / it.mean_size();
        let blocks_per_second: f64 = groups.iter().map(gain).sum();
        let expected = blocks_per_second * coverage.traced_seconds;
        // An interpreter makes objects so fast that a burst slows it down severalfold.
        let least = expected / if groups[0].is_of_objects() { 25.0 } else { 5.0 };
        // The search for holders is not asked about an interpreter's single objects.
        let mut sure = match groups[0].is_lost() && !groups[0].is_of_objects() {
            true => explain_lost(&sites, expected),
            false if expected >= MIN_EXPECTED => explain(&sites, expected, least),
            false => Vec::new(),
        };
        // A lost group is not made of blocks that are held or freed.
        sites.retain(|(_, it)| {
            !groups[0].is_lost() || it.lost > 0 || it.held == 0 || it.held < it.ages.len()
        });
        drop_chance_survivors(&mut sure, &sites, groups[0].is_of_objects());
        let total: f64 = sure.iter().map(|(_, survivors)| survivors).sum();
        let needed = if expected < MIN_EXPECTED { MIN_EXPECTED } else { SURELY_SEEN };
        let wait = (needed - expected) / (blocks_per_second * coverage.share());
        Attribution {
            candidates: sites.iter().map(|&(stack, _)| stack).filter(|_| sure.is_empty()).collect(),
            wait_seconds: (sure.is_empty() && wait > 0.0 && wait.is_finite()).then_some(wait),
            sure: sure.into_iter().map(|(stack, survivors)| (stack, survivors / total)).collect(),
        }
    }
}

/// Any busy site has survivors: blocks that were freed between bursts, and whose addresses the leak
/// has taken for like contents. They are few beside all that the site has made.
fn drop_chance_survivors(
    sure: &mut Vec<(StackId, f64)>,
    sites: &[(StackId, Evidence)],
    are_objects: bool,
) {
    let few = sure.iter().map(|&(_, survivors)| survivors).fold(0.0, f64::max) / 5.0;
    let mut keepers: Vec<_> = sites.iter().filter(|(_, site)| site.keeps_most()).collect();
    // An object's contents are not watched, so its survival is weaker evidence than a block's.
    match are_objects {
        true => sure.retain(|&(_, survivors)| survivors >= few),
        false => keepers.retain(|(stack, _)| sure.iter().any(|(it, _)| it == stack)),
    }
    if keepers.iter().map(|(_, site)| site.survivors()).sum::<f64>() > few {
        sure.retain(|(stack, _)| keepers.iter().any(|(it, _)| it == stack));
    }
}

/// The sites that explain `expected` recorded blocks that stay, or at `least` so many, with the
/// survivors of each.
fn explain(sites: &[(StackId, Evidence)], expected: f64, least: f64) -> Vec<(StackId, f64)> {
    // A site that keeps far more than the group gains is a cache, and frees older blocks.
    let fits = |site: &Evidence| site.keeps_all() && site.survivors() <= 2.0 * expected + 3.0;
    let (mut sure, mut explained) = (Vec::new(), 0.0);
    for (stack, site) in sites.iter().filter(|(_, site)| fits(site)) {
        let age = AGES[usize::from(sites.len() > 1 || expected < SURELY_SEEN)
            + usize::from(explained >= 0.6 * expected)];
        if site.has_lasted(age) {
            sure.push((*stack, site.survivors()));
            explained += site.survivors();
        }
    }
    if explained >= least {
        return sure;
    }
    // No site only leaks, so one leaks some of its blocks, and it has to keep enough of them.
    let keeps_enough = sites.iter().filter(|(_, site)| site.survivors() >= expected / 5.0);
    match &keeps_enough.collect::<Vec<_>>()[..] {
        [(stack, site)]
            if expected >= SURELY_SEEN
                && site.has_lasted(AGES[usize::from(sites.len() > 1)])
                && !sites
                    .iter()
                    .any(|(_, other)| fits(other) && other.survivors() * 50.0 > expected) =>
        {
            vec![(*stack, site.survivors())]
        }
        // Each of these has blocks that have long outlived all of its own that died.
        several if expected >= SURELY_SEEN => several
            .iter()
            .filter(|(_, site)| {
                !site.keeps_all() && site.has_lasted(AGES[1].max(3.0 * site.longest_life))
            })
            .map(|(stack, site)| (*stack, site.survivors()))
            .collect(),
        _ => Vec::new(),
    }
}

/// The same for blocks that nothing points to, which need not be waited for.
fn explain_lost(sites: &[(StackId, Evidence)], expected: f64) -> Vec<(StackId, f64)> {
    let mut losers: Vec<_> = sites.iter().filter(|(_, site)| site.lost > 0).collect();
    losers.sort_by_key(|(_, site)| std::cmp::Reverse((site.loses_all(), site.lost)));
    // Any other may only have left an address to the leak, so it takes more to name it.
    let is_sure = |place: usize, site: &Evidence| match (place, site.loses_all()) {
        (0, true) => site.lost >= MIN_SURVIVORS || losers.len() == 1,
        (0, false) => {
            site.lost >= MIN_SURVIVORS
                && expected >= SURELY_SEEN
                && site.lost_blocks() >= expected / 5.0
        }
        (_, loses_all) => loses_all && site.lost > MIN_SURVIVORS,
    };
    let sure = losers.iter().enumerate().filter(|&(place, (_, site))| is_sure(place, site));
    sure.map(|(_, (stack, site))| (*stack, site.lost_blocks())).collect()
}
