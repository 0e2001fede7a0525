//! Questions to ask of a JSON report. Each part also derefs to its JSON, for any other field.

use std::fmt;
use std::ops::Deref;

use serde_json::Value;

/// How many sites a failure's message lists.
const SITES_SHOWN: usize = 20;

/// One line of `--format json`. It displays as a summary, for the message of a failed assertion.
pub struct Report(Value);

#[derive(Clone, Copy)]
pub struct View<'a> {
    report: &'a Report,
    json: &'a Value,
}

/// Some of a view's sites, in the report's order.
#[derive(Clone)]
pub struct Sites<'a> {
    view: View<'a>,
    sites: Vec<Site<'a>>,
}

#[derive(Clone, Copy)]
pub struct Site<'a> {
    report: &'a Report,
    json: &'a Value,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    report: &'a Report,
    json: &'a Value,
}

impl Report {
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        match serde_json::from_str(line) {
            Ok(json) => {
                crate::invariants::check(&json);
                Self(json)
            }
            Err(error) => panic!("not a JSON report ({error}): {line}"),
        }
    }

    #[track_caller]
    pub fn heap(&self) -> View<'_> {
        self.view("heap")
    }

    /// `heap`, `mmap`, `brk`, `faults` or `kernel`.
    #[track_caller]
    pub fn view(&self, name: &str) -> View<'_> {
        assert!(self[name].is_object(), "the report has no {name} view:\n{self}");
        View { report: self, json: &self[name] }
    }

    pub fn notes(&self) -> Vec<&str> {
        items(&self["notes"]).filter_map(Value::as_str).collect()
    }

    /// Whether some note contains `text`.
    pub fn has_note(&self, text: &str) -> bool {
        self.notes().iter().any(|note| note.contains(text))
    }

    /// The processes that have not exited, in ascending order.
    pub fn running(&self) -> Vec<u32> {
        let running = items(&self["target"]["processes"]).filter(|entry| entry["exit"].is_null());
        let mut pids: Vec<_> = running.map(|entry| number(entry, "pid") as u32).collect();
        pids.sort_unstable();
        pids
    }
}

impl<'a> View<'a> {
    /// Outstanding bytes and blocks.
    pub fn totals(self) -> (u64, u64) {
        (number(self.json, "bytes"), number(self.json, "count"))
    }

    /// `blocks`, `stacks` or `frees`.
    pub fn dropped(self, what: &str) -> u64 {
        number(&self.json["dropped"], what)
    }

    /// Every site, also those that have freed everything.
    pub fn sites(self) -> Sites<'a> {
        let sites = items(&self.json["sites"]).map(|json| Site { report: self.report, json });
        Sites { view: self, sites: sites.collect() }
    }

    /// The sites with `function` anywhere in their stack.
    pub fn through(self, function: &str) -> Sites<'a> {
        self.sites().through(function)
    }
}

impl<'a> Sites<'a> {
    pub fn through(self, function: &str) -> Self {
        self.filter(|site| site.frames().iter().any(|frame| frame.is(function)))
    }

    /// Without those that have freed everything.
    pub fn live(self) -> Self {
        self.filter(|site| site.totals() != (0, 0))
    }

    pub fn filter(mut self, keep: impl Fn(Site<'a>) -> bool) -> Self {
        self.sites.retain(|&site| keep(site));
        self
    }

    /// Outstanding bytes and blocks.
    pub fn totals(&self) -> (u64, u64) {
        (self.sum("bytes"), self.sum("count"))
    }

    pub fn bytes(&self) -> u64 {
        self.sum("bytes")
    }

    /// The sum of a field such as `allocated_count`.
    pub fn sum(&self, field: &str) -> u64 {
        self.iter().map(|site| number(site, field)).sum()
    }

    /// The one site that there must be.
    #[track_caller]
    pub fn only(&self) -> Site<'a> {
        assert!(self.len() == 1, "{} sites match, not one:\n{}", self.len(), self.view.report);
        self.sites[0]
    }
}

impl<'a> Site<'a> {
    /// Outstanding bytes and blocks.
    pub fn totals(self) -> (u64, u64) {
        (number(self.json, "bytes"), number(self.json, "count"))
    }

    pub fn truncated(self) -> bool {
        self.json["truncated"] == true
    }

    /// Innermost first.
    pub fn frames(self) -> Vec<Frame<'a>> {
        let indices = items(&self.json["stack"]).filter_map(Value::as_u64);
        let report = self.report;
        indices.map(|index| Frame { report, json: &report["frames"][index as usize] }).collect()
    }

    /// The functions, innermost first, with `?` for a frame that has no name.
    pub fn names(self) -> Vec<&'a str> {
        self.frames().iter().map(|frame| frame.function().unwrap_or("?")).collect()
    }
}

impl<'a> Frame<'a> {
    pub fn function(self) -> Option<&'a str> {
        self.json["function"].as_str()
    }

    /// Whether this is `function`, whatever its C++ parameters.
    pub fn is(self, function: &str) -> bool {
        let rest = self.function().and_then(|name| name.strip_prefix(function));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    }

    /// The path of its module.
    pub fn module(self) -> Option<&'a str> {
        self.report["modules"][self.json["module"].as_u64()? as usize]["path"].as_str()
    }
}

pub(crate) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn number(object: &Value, field: &str) -> u64 {
    object[field].as_u64().unwrap_or_else(|| panic!("{field} is not a number in {object}"))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "target: {}", self["target"])?;
        writeln!(
            f,
            "verdict: {} at {}: {}",
            self["verdict"], self["bytes_per_second"], self["evidence"]
        )?;
        for name in ["heap", "mmap", "brk", "faults", "kernel"] {
            if self[name].is_object() {
                let view = self.view(name);
                writeln!(f, "{name}: {:?}, dropped {}", view.totals(), view["dropped"])?;
                write!(f, "{}", view.sites())?;
            }
        }
        self.notes().iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}

impl fmt::Display for Sites<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().take(SITES_SHOWN).try_for_each(|site| writeln!(f, "  {site}"))
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.truncated() { " (truncated)" } else { "" };
        write!(f, "{:?} {}{end}", self.totals(), self.names().join(" < "))
    }
}

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl<'a> Deref for Sites<'a> {
    type Target = [Site<'a>];

    fn deref(&self) -> &Self::Target {
        &self.sites
    }
}

macro_rules! deref_to_json {
    ($($part:ident),*) => {$(
        impl Deref for $part<'_> {
            type Target = Value;

            fn deref(&self) -> &Value {
                self.json
            }
        }
    )*};
}

deref_to_json!(View, Site, Frame);
