//! Which sites text lists, and an account of what it leaves out.

use crate::model::{Kind, Pattern, Site, Snapshot, Verdict, View};
use crate::render::facts::{Fact, TRIFLE, counted, notable_peak, size};
use crate::render::options::Amount;
use crate::render::{Options, select};

pub const DEFAULT_TOP: usize = 10;

pub struct Entry<'a> {
    pub site: &'a Site,
    /// For the site's first line.
    pub amount: Amount,
}

pub struct Listing<'a> {
    pub entries: Vec<Entry<'a>>,
    /// The sites past `--top`.
    beyond: Vec<Entry<'a>>,
    young: Amount,
    /// Sites that the snapshot itself lacks.
    omitted: u64,
    kind: Kind,
    live: bool,
}

impl<'a> Listing<'a> {
    pub fn of(snapshot: &Snapshot, view: &'a View, options: &Options) -> Self {
        let live = options.weight.is_live();
        let exited = snapshot.target_exited();
        let mut young = Amount::default();
        let mut entries = Vec::new();
        for site in &view.sites {
            let mut amount = options.weight.amount(site);
            if live && !options.combined_only {
                amount.bytes = amount.bytes.saturating_sub(site.young.bytes);
                amount.count = amount.count.saturating_sub(site.young.count);
                young.bytes = young.bytes.saturating_add(site.young.bytes);
                young.count = young.count.saturating_add(site.young.count);
            }
            if amount != Amount::default() || matters_when_empty(site, snapshot.kind, exited) {
                entries.push(Entry { site, amount });
            }
        }
        select::sort(&mut entries, options, |entry| entry.site);
        let beyond = entries.split_off(options.top.unwrap_or(DEFAULT_TOP).min(entries.len()));
        Self { entries, beyond, young, omitted: view.sites_omitted, kind: snapshot.kind, live }
    }

    pub fn facts(&self) -> Vec<Fact> {
        let mut facts = Vec::new();
        if !self.live {
            facts.push(Fact::new("Listed", "all that each site allocated, freed or not"));
        }
        let mut hidden = Vec::new();
        if !self.beyond.is_empty() {
            let bytes = self.beyond.iter().map(|entry| entry.amount.bytes);
            let sites = counted(self.beyond.len() as u64, "more site");
            hidden.push(format!("{sites} with {} (-T)", size(bytes.fold(0, u64::saturating_add))));
        }
        if self.young.count > 0 {
            let blocks = counted(self.young.count, "young allocation");
            hidden.push(format!("{} in {blocks} (-o)", size(self.young.bytes)));
        }
        if self.omitted > 0 {
            let why = match self.kind {
                Kind::Trend => "seen only in earlier snapshots, or cut by -T when saving",
                Kind::Snapshot | Kind::Diff => "cut by -T when this report was saved",
            };
            hidden.push(format!("{} {why}", counted(self.omitted, "site")));
        }
        facts.extend((!hidden.is_empty()).then(|| Fact::new("Hidden", hidden.join("; "))));
        facts
    }
}

/// A site with nothing to list is still news if it is or may be growing, has just let go of its memory, or
/// held much before the target exited.
fn matters_when_empty(site: &Site, kind: Kind, exited: bool) -> bool {
    let trifle = if kind == Kind::Snapshot { TRIFLE } else { 0 };
    let fell = site.delta_bytes.is_some_and(|delta| delta < 0 && delta.unsigned_abs() > trifle);
    site.judgement.verdict == Verdict::Growing
        || site.judgement.pattern == Some(Pattern::Released)
        || site.is_suspect()
        || (fell && site.count == 0)
        || (exited && notable_peak(site).is_some())
}
