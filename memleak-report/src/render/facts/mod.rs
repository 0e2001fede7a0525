//! What a report says, in words. Text, HTML and the live view only lay these out.

mod census;
mod deaths;
mod processes;
mod site;
mod summary;
mod verdict;

pub use census::{group_facts, group_name, group_summary};
pub use site::{TRIFLE, notable_peak, site_facts, telling_rate, verdict_tone, verdict_word};
pub use summary::{USAGE_PARTS, context_facts, summary, target_name, view_facts};
pub use verdict::time_left;

use crate::units;
pub use crate::units::percent;

/// One labelled line, safe to show as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact {
    pub label: &'static str,
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    /// Something is growing.
    Alarm,
    /// The figures may not be the whole truth.
    Caution,
    /// Not a leak.
    Calm,
}

impl Fact {
    pub fn new(label: &'static str, text: impl AsRef<str>) -> Self {
        Self { label, text: units::printable(text.as_ref()), tone: Tone::Plain }
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

pub fn size(bytes: u64) -> String {
    units::bytes(bytes as f64)
}

/// "+1.5 KiB", "-20 B", "0 B".
pub fn change(bytes: f64) -> String {
    format!("{}{}", if bytes >= 0.5 { "+" } else { "" }, units::bytes(bytes))
}

/// "+1.7 KiB/s"; a rate too slow to show that way is given by the hour.
pub fn rate(bytes_per_second: f64) -> String {
    let (scale, unit) = rate_unit(bytes_per_second);
    format!("{}/{unit}", change(bytes_per_second * scale))
}

fn rate_unit(bytes_per_second: f64) -> (f64, &'static str) {
    if bytes_per_second != 0.0 && bytes_per_second.abs() < 10.0 {
        (3600.0, "h")
    } else {
        (1.0, "s")
    }
}

/// "1 site", "1,200 sites".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", units::count(count), if count == 1 { "" } else { "s" })
}

/// " (1.0 MiB to 1.4 MiB)", or nothing for an exact figure.
fn interval(low: Option<u64>, high: Option<u64>) -> String {
    match low.zip(high) {
        Some((low, high)) if low != high => format!(" ({} to {})", size(low), size(high)),
        _ => String::new(),
    }
}
