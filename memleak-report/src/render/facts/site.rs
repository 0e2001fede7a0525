//! What is said about one site.

use super::verdict::time_left;
use super::{Fact, Tone, change, interval, percent, rate, rate_unit, size};
use crate::model::{Backing, Holding, Judgement, Kind, Pattern, Peek, Site, Verdict, View};
use crate::units;

/// A fall of this much or less, the size of a stream's buffer, is not worth a mention.
pub const TRIFLE: u64 = 4096;

pub fn verdict_word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Growing => "growing",
        Verdict::Undecided => "undecided",
        Verdict::Turnover => "turnover",
        Verdict::Stable => "stable",
    }
}

pub fn verdict_tone(judgement: &Judgement) -> Tone {
    match judgement.verdict {
        _ if judgement.ignored => Tone::Plain,
        Verdict::Growing => Tone::Alarm,
        Verdict::Undecided => Tone::Caution,
        Verdict::Turnover | Verdict::Stable => Tone::Calm,
    }
}

/// The rate of a site that was found to be level, or that may as well be, is only noise.
pub fn telling_rate(judgement: &Judgement) -> Option<f64> {
    let could_grow = match judgement.verdict {
        Verdict::Growing => true,
        Verdict::Undecided => judgement.bytes_per_second_low.is_none_or(|low| low > 0.0),
        Verdict::Turnover | Verdict::Stable => false,
    };
    judgement.bytes_per_second.filter(|&value| could_grow && value != 0.0)
}

/// The site's peak, if that is well above what is left.
pub fn notable_peak(site: &Site) -> Option<u64> {
    let trifle = if site.judgement.pattern == Some(Pattern::Released) { 0 } else { TRIFLE };
    site.peak_bytes.filter(|&peak| peak / 2 >= site.bytes && peak - site.bytes > trifle)
}

/// The first fact is the verdict, labelled with its word.
pub fn site_facts(kind: Kind, view: &View, site: &Site) -> Vec<Fact> {
    let mut facts = vec![verdict_fact(&site.judgement), holds(kind, view, site)];
    facts.extend(sizes(site));
    facts.extend(holder_facts(&site.holding));
    facts.extend(peek_facts(&site.peeks));
    facts
}

pub fn peek_facts(peeks: &[Peek]) -> impl Iterator<Item = Fact> {
    peeks.iter().map(|peek| {
        let contents =
            peek.text.as_ref().map_or_else(|| in_words(&peek.hex), |text| format!("\"{text}\""));
        Fact::new("peek", format!("{} ({}): {contents}", peek.address, size(peek.size)))
    })
}

/// Eight bytes to a group, so that pointers stand out.
fn in_words(hex: &str) -> String {
    hex.as_bytes().chunks(16).map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ")
}

pub fn verdict_fact(judgement: &Judgement) -> Fact {
    let mut clauses = Vec::new();
    if judgement.ignored {
        clauses.push("ignored as asked".into());
    }
    if let Some(value) = telling_rate(judgement) {
        let (scale, _) = rate_unit(value);
        let bounds = judgement.bytes_per_second_low.zip(judgement.bytes_per_second_high);
        let bounds = bounds.map(|(low, high)| (change(low * scale), change(high * scale)));
        clauses.push(match bounds.filter(|(low, high)| low != high) {
            Some((low, high)) => format!("{} ({low} to {high})", rate(value)),
            None => rate(value),
        });
    }
    if let Some(seconds) = judgement.seconds_to_limit {
        clauses.push(format!("{} to the memory limit", time_left(seconds)));
    }
    let text = [Some(clauses.join(", ")), judgement.evidence.clone()];
    let text: Vec<_> = text.into_iter().flatten().filter(|part| !part.is_empty()).collect();
    Fact::new(verdict_word(judgement.verdict), text.join("; ")).toned(verdict_tone(judgement))
}

fn holds(kind: Kind, view: &View, site: &Site) -> Fact {
    let about = if view.exact { "" } else { "about " };
    let mut text = format!("{about}{}", size(site.bytes));
    text += &interval(site.bytes_low, site.bytes_high);
    text += match site.backing {
        Some(Backing::Anonymous) => " of anonymous memory",
        Some(Backing::File) => " backed by files",
        Some(Backing::Reserved) => " of address space, only reserved",
        None => "",
    };
    if let Some(resident) = site.resident_bytes {
        text += &format!(", {} resident", size(resident));
    }
    let net = site.judgement.net_bytes.map(|net| net as f64);
    if let Some(net) = net.filter(|&net| net < 0.9 * site.bytes as f64) {
        text += &format!(", {} net of what it replaced", change(net));
    }
    if let Some(delta) = site.delta_bytes {
        let since = if kind == Kind::Snapshot { "the last report" } else { "the old snapshot" };
        text += &match delta {
            0 => format!(", no change since {since}"),
            _ => format!(", {} since {since}", change(delta as f64)),
        };
    }
    if let Some(peak) = notable_peak(site) {
        text += &format!(", peak {}", size(peak));
    }
    Fact::new("holds", text)
}

/// The sizes that make up a tenth or more of the site's blocks.
fn sizes(site: &Site) -> Option<Fact> {
    let listed: f64 = site.sizes.iter().map(|size| size.count as f64).sum();
    let blocks = listed.max(site.count as f64);
    let shares = site.sizes.iter().map(|size| (size.size, size.count as f64 / blocks));
    let dominant: Vec<_> = shares
        .filter(|&(_, share)| share >= 0.1)
        .take(4)
        .map(|(size, share)| match share {
            1.0 => format!("all {} bytes", units::count(size)),
            _ => format!("{} bytes ({})", units::count(size), percent(share)),
        })
        .collect();
    (site.count > 1 && !dominant.is_empty()).then(|| Fact::new("sizes", dominant.join(", ")))
}

pub fn holder_facts(holding: &Holding) -> Vec<Fact> {
    let mut facts = Vec::new();
    if let Some(lost) = holding.unreferenced_bytes.filter(|&lost| lost > 0) {
        let text =
            format!("{} unreferenced: nothing points to it, so a free is missing", size(lost));
        facts.push(Fact::new("lost", text).toned(Tone::Alarm));
    }
    if let Some([first, others @ ..]) = holding.held_by.as_deref() {
        let mut text = holding.held_through.as_ref().unwrap_or(first).clone();
        if !others.is_empty() {
            text += &format!("; also {}", others.join(", "));
        }
        facts.push(Fact::new("held by", text));
    }
    facts
}
