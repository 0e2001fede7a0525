//! What the page's scripts are given: the snapshot, worded and with its repeats shared.

use std::collections::BTreeMap;

use clap::ValueEnum;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::census::PageCensus;
use crate::model::{Age, Kind, Site, SiteHash, Sizes, Snapshot, Timeline, View, ViewKind};
use crate::render::facts::{self, Fact, Tone};
use crate::render::stack::{NO_STACK, Stacks, TRUNCATED};
use crate::render::{Options, Weight};

/// An index into [`Page::texts`].
pub type Text = usize;

#[derive(Serialize)]
pub struct Page<'a> {
    kind: Kind,
    target: String,
    /// The window, in milliseconds since 1970.
    start: i64,
    end: i64,
    weight: Option<String>,
    /// Name and place. The snapshot's frames, then the stand-ins for missing ones.
    frames: Vec<(Text, Text)>,
    views: Vec<PageView<'a>>,
    /// What is said in place of a view's facts, where nothing was traced.
    facts: Vec<(Text, Text, Tone)>,
    census: Option<PageCensus<'a>>,
    texts: Vec<String>,
}

#[derive(Serialize)]
struct PageView<'a> {
    name: &'static str,
    exact: bool,
    facts: Vec<(Text, Text, Tone)>,
    timeline: Option<&'a Timeline>,
    sizes: Option<&'a Sizes>,
    ages: Vec<Age>,
    sites: Vec<PageSite<'a>>,
}

#[derive(Serialize)]
struct PageSite<'a> {
    id: SiteHash,
    /// Innermost first, and never empty.
    stack: Vec<usize>,
    /// Where in `stack` the program's own code starts.
    own: usize,
    /// The function that stands for the site, then its callers.
    label: Vec<Text>,
    /// The first is the verdict.
    facts: Vec<(Text, Text, Tone)>,
    /// In the order of the values of `--weight`.
    weights: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    /// Of bytes and of count.
    change: (Option<i64>, Option<i64>),
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    series: &'a [Option<i64>],
}

impl<'a> Page<'a> {
    pub fn of(snapshot: &'a Snapshot, options: &Options) -> Self {
        let stacks = Stacks::new(snapshot);
        let mut texts = Texts::default();
        let frames = (0..snapshot.frames.len()).map(|i| (stacks.name(i), stacks.place(i)));
        let stand_ins = [NO_STACK, TRUNCATED].map(|name| (name.into(), String::new()));
        let frames = frames.chain(stand_ins);
        let frames = frames.map(|(name, place)| (texts.add(name), texts.add(place))).collect();
        let mut builder = Builder { snapshot, stacks: &stacks, texts: &mut texts };
        let views = snapshot.views().map(|(kind, view)| builder.view(kind, view)).collect();
        Self {
            kind: snapshot.kind,
            target: facts::target_name(snapshot),
            start: snapshot.window.start.as_millisecond(),
            end: snapshot.window.end().as_millisecond(),
            weight: options.weight.to_possible_value().map(|value| value.get_name().into()),
            frames,
            views,
            facts: texts.facts(facts::context_facts(snapshot)),
            census: snapshot.census.as_ref().map(|it| PageCensus::of(snapshot, it, &mut texts)),
            texts: texts.into_list(),
        }
    }
}

/// Each text once, with its index.
#[derive(Default)]
pub struct Texts(FxHashMap<String, Text>);

impl Texts {
    pub fn add(&mut self, text: String) -> Text {
        let next = self.0.len();
        *self.0.entry(text).or_insert(next)
    }

    pub fn facts(&mut self, facts: Vec<Fact>) -> Vec<(Text, Text, Tone)> {
        let share = |fact: Fact| (self.add(fact.label.into()), self.add(fact.text), fact.tone);
        facts.into_iter().map(share).collect()
    }

    fn into_list(self) -> Vec<String> {
        let mut texts = vec![String::new(); self.0.len()];
        self.0.into_iter().for_each(|(text, index)| texts[index] = text);
        texts
    }
}

struct Builder<'a, 's> {
    snapshot: &'a Snapshot,
    stacks: &'s Stacks<'a>,
    texts: &'s mut Texts,
}

impl<'a> Builder<'a, '_> {
    fn view(&mut self, kind: ViewKind, view: &'a View) -> PageView<'a> {
        let labels = self.stacks.labels(&Vec::from_iter(&view.sites));
        let sites = view.sites.iter().zip(labels);
        PageView {
            name: kind.name(),
            exact: view.exact,
            facts: self.texts.facts(facts::summary(self.snapshot, kind, view)),
            timeline: view.timeline.as_ref(),
            sizes: view.sizes.as_ref(),
            ages: ages(view),
            sites: sites.map(|(site, label)| self.site(view, site, label)).collect(),
        }
    }

    fn site(&mut self, view: &View, site: &'a Site, label: Vec<String>) -> PageSite<'a> {
        let mut stack = self.stacks.telling(site);
        let own = stack.len() - self.stacks.own(site).len();
        if stack.is_empty() || site.truncated {
            stack.push(self.snapshot.frames.len() + usize::from(!stack.is_empty()));
        }
        PageSite {
            id: site.id,
            stack,
            own,
            label: label.into_iter().map(|part| self.texts.add(part)).collect(),
            facts: self.texts.facts(facts::site_facts(self.snapshot.kind, view, site)),
            weights: Weight::value_variants().iter().map(|weight| weight.of(site)).collect(),
            rate: facts::telling_rate(&site.judgement),
            change: (Weight::Live.change(site), Weight::Count.change(site)),
            series: &site.judgement.series,
        }
    }
}

/// The sites' ages, added up.
fn ages(view: &View) -> Vec<Age> {
    let mut sums = BTreeMap::<u64, Age>::new();
    for age in view.sites.iter().flat_map(|site| &site.ages) {
        let sum = sums.entry(age.under_seconds).or_insert(Age { bytes: 0, count: 0, ..*age });
        sum.bytes = sum.bytes.saturating_add(age.bytes);
        sum.count = sum.count.saturating_add(age.count);
    }
    sums.into_values().collect()
}
