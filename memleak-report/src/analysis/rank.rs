//! The order of suspicion.

use crate::model::{Pattern, Site, Verdict, View};

/// This many of the leading sites keep their `series`.
pub const SERIES: usize = 20;

/// Puts the most suspect site first.
pub fn rank(view: &mut View) {
    let mut keys: Vec<_> = view.sites.iter().map(suspicion).enumerate().collect();
    keys.sort_by(|(a, a_key), (b, b_key)| {
        let (a, b) = (&view.sites[*a], &view.sites[*b]);
        (a_key.0.cmp(&b_key.0))
            .then(b_key.1.total_cmp(&a_key.1))
            .then((b.bytes, b.allocated_bytes, a.id).cmp(&(a.bytes, a.allocated_bytes, b.id)))
    });
    // Sites are large, so they are moved once, not at each step of the sort.
    view.sites = keys.iter().map(|&(index, _)| std::mem::take(&mut view.sites[index])).collect();
    for site in view.sites.iter_mut().skip(SERIES) {
        site.judgement.series = Vec::new();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Growing,
    Undecided,
    Bounded,
    Empty,
    Ignored,
}

/// A site's tier, and its weight within that.
fn suspicion(site: &Site) -> (Tier, f64) {
    let judgement = &site.judgement;
    let net = judgement.net_bytes.map_or(site.bytes as f64, |net| net as f64);
    let peak = site.peak_bytes.unwrap_or(0) as f64;
    match judgement.verdict {
        _ if judgement.ignored => (Tier::Ignored, site.bytes as f64),
        Verdict::Growing => (Tier::Growing, judgement.bytes_per_second.unwrap_or(0.0)),
        _ if judgement.pattern == Some(Pattern::Released) => (Tier::Undecided, peak),
        // The estimate may be zero for a site whose frees went unseen.
        _ if judgement.pattern == Some(Pattern::Unproven) => {
            (Tier::Undecided, judgement.net_bytes_high.map_or(net, |high| high as f64))
        }
        _ if site.bytes == 0 => (Tier::Empty, peak),
        // A window too short for a verdict still shows who merely replaces.
        _ if judgement.pattern == Some(Pattern::Replacing) => (Tier::Bounded, site.bytes as f64),
        Verdict::Undecided => (Tier::Undecided, net),
        _ => (Tier::Bounded, site.bytes as f64),
    }
}
