//! Holds one JSON report against the truth.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::rows::{Answer, Row};

const MAX_RATE_ERROR: f64 = 0.3;
/// How far a stated cost may be from the measured one, as a share of that.
const MAX_COST_ERROR: f64 = 1.0 / 3.0;
/// The share of a core by which untraced twins may differ.
const COST_NOISE: f64 = 0.005;
/// Over the truth. It leaves room for the blocks of the C library.
const MAX_LIVE_RATIO: f64 = 2.0;

pub struct Case<'a> {
    pub row: &'a Row,
    pub report: &'a Value,
    pub truth: &'a Value,
    /// The true rates, since the attach. NaN if the program does not count.
    pub bytes_per_second: f64,
    pub allocations_per_second: f64,
    pub measured_cost: f64,
}

impl Case<'_> {
    /// The error says the first thing that is wrong.
    pub fn check(&self) -> Result<()> {
        match self.row.answer {
            Answer::NotGrowing | Answer::Clear => {
                let verdict = self.report["verdict"].as_str().unwrap_or("absent");
                ensure!(self.blamed().is_none(), "growing");
                let suffices = verdict == "clear" || self.row.answer == Answer::NotGrowing;
                ensure!(suffices, "the verdict is {verdict}");
                Ok(())
            }
            Answer::Cost => self.check_cost(),
            Answer::Retention => self.check_retention(&self.only_finding()?),
            _ => self.check_leak(&self.only_finding()?),
        }
    }

    /// Something that the report calls `growing`, and that is not.
    pub fn blamed(&self) -> Option<String> {
        let is_healthy = matches!(self.row.answer, Answer::NotGrowing | Answer::Clear);
        let is_innocent = |site: &&Value| match self.truth["innocent"].as_array() {
            _ if is_healthy => true,
            Some(names) => names.iter().any(|name| self.frames_in(site, name).next().is_some()),
            None => self.frames_in(site, &self.truth["site"]).next().is_none(),
        };
        if let Some(site) = self.sites().filter(is_growing).find(is_innocent) {
            return Some(self.name_of(site));
        }
        let mut subjects = items(&self.report["census"]["groups"]).chain([self.report]);
        let has_growth = subjects.any(|it| is_growing(&it)) || !self.findings().is_empty();
        (is_healthy && has_growth).then(|| "the process".to_owned())
    }

    /// Of the first finding.
    pub fn stated_over_true(&self) -> f64 {
        let stated = self.findings().first().map(|finding| number(&finding["bytes_per_second"]));
        stated.unwrap_or(f64::NAN) / self.bytes_per_second
    }

    fn only_finding(&self) -> Result<Value> {
        let finding = match &self.findings()[..] {
            [] => bail!("no finding"),
            [finding] => finding.clone(),
            several => bail!("{} findings", several.len()),
        };
        ensure!(self.blamed().is_none(), "an innocent site is growing");
        Ok(finding)
    }

    fn check_leak(&self, finding: &Value) -> Result<()> {
        let verdict = self.report.get("verdict");
        ensure!(verdict.is_none_or(|verdict| verdict == "growing"), "the target is not growing");
        if let Answer::Cause(cause) = self.row.answer {
            check_cause(finding, cause)?;
        }
        if !self.truth["site"].is_null() {
            self.check_site(finding)?;
        }
        let ratio = self.stated_over_true();
        ensure!((ratio - 1.0).abs() <= MAX_RATE_ERROR, "{ratio:.2} of the true rate");

        let mut groups = self.groups_of(finding);
        if let Some(name) = self.truth["type"].as_str() {
            groups.retain(|group| group["type"] == name);
            ensure!(!groups.is_empty(), "the type {name} is not named");
        }
        if let Some(name) = self.truth["holder"].as_str() {
            let mut holders = groups.iter().flat_map(|group| items(&group["held_by"]));
            ensure!(holders.any(|it| text(it).contains(name)), "the holder {name} is not named");
        }
        if self.row.answer == Answer::Unreferenced {
            let is_lost = |group: &&Value| number(&group["unreferenced_bytes"]) > 0.0;
            ensure!(groups.iter().any(is_lost), "not said to be unreferenced");
        }
        // Tracers disturb each other's counts. One that states no count has not got it wrong.
        if self.row.tracers > 1
            && let Some(stated) = self.report["heap"]["allocated_count"].as_f64()
        {
            let seconds = number(&self.report["window"]["seconds"]);
            let ratio = stated / (seconds * self.allocations_per_second);
            ensure!((ratio - 1.0).abs() <= MAX_RATE_ERROR, "{ratio:.2} of the true calls");
        }
        self.check_words(finding)
    }

    fn check_site(&self, finding: &Value) -> Result<()> {
        let site = self.sites().find(|site| site["id"] == finding["sites"][0]);
        let site = site.context("the finding has no site")?;
        let frames: Vec<_> = self.frames_in(site, &self.truth["site"]).collect();
        ensure!(!frames.is_empty(), "the first site is {}", self.name_of(site));
        ensure!(is_growing(&site), "the site is {}", text(&site["verdict"]));
        let line = &self.truth["line"];
        ensure!(line.is_null() || frames.iter().any(|it| it["line"] == *line), "not line {line}");
        Ok(())
    }

    fn check_retention(&self, finding: &Value) -> Result<()> {
        check_cause(finding, "retention")?;
        let stated = self.report["census"]["bytes"].as_f64().context("no census")?;
        let stated = stated.max(number(&self.report["heap"]["bytes"]));
        let ratio = stated / number(&self.truth["live_bytes"]);
        ensure!(ratio <= MAX_LIVE_RATIO, "{ratio:.1} times the live bytes");
        self.check_words(finding)
    }

    fn check_cost(&self) -> Result<()> {
        let (stated, measured) = (stated_cost(self.report), self.measured_cost);
        let budget = number(&self.report["heap"]["cost"]["budget"]);
        ensure!(measured <= budget + COST_NOISE, "over the budget");
        let is_near = (stated - measured).abs() <= COST_NOISE.max(MAX_COST_ERROR * measured);
        ensure!(is_near, "the stated cost is not the measured one");
        Ok(())
    }

    fn check_words(&self, finding: &Value) -> Result<()> {
        let said = json!([finding, self.groups_of(finding)]).to_string().to_lowercase();
        match self.row.words.iter().find(|word| !said.contains(&word.to_lowercase())) {
            Some(word) => bail!("does not say {word:?}"),
            None => Ok(()),
        }
    }

    /// For a version that has no `findings`, each growing site is one.
    fn findings(&self) -> Vec<Value> {
        let of_site = |site: &Value| {
            let rate = &site["bytes_per_second"];
            json!({"cause": "heap", "bytes_per_second": rate, "sites": [site["id"]]})
        };
        let stated = self.report["findings"].as_array().cloned();
        stated.unwrap_or_else(|| self.sites().filter(is_growing).map(of_site).collect())
    }

    fn groups_of(&self, finding: &Value) -> Vec<&Value> {
        let is_listed = |group: &&Value| items(&finding["groups"]).any(|key| *key == group["key"]);
        items(&self.report["census"]["groups"]).filter(is_listed).collect()
    }

    fn sites(&self) -> impl Iterator<Item = &Value> {
        let views = ["heap", "mmap", "brk", "faults"].into_iter();
        views.flat_map(|view| items(&self.report[view]["sites"]))
    }

    fn frames(&self, site: &Value) -> impl Iterator<Item = &Value> {
        let indices = items(&site["stack"]).filter_map(Value::as_u64);
        indices.map(|index| &self.report["frames"][index as usize])
    }

    /// The site's frames whose function has `name` in it.
    fn frames_in(&self, site: &Value, name: &Value) -> impl Iterator<Item = &Value> {
        let is_in =
            |frame: &&Value| name.as_str().is_some_and(|it| text(&frame["function"]).contains(it));
        self.frames(site).filter(is_in)
    }

    fn name_of(&self, site: &Value) -> String {
        let names = self.frames(site).filter_map(|frame| frame["function"].as_str());
        let short = names.map(|name| name.split(['(', '<']).next().unwrap_or(name));
        format!("[{}]", short.take(4).collect::<Vec<_>>().join(" < "))
    }
}

/// As a share of a core.
pub fn stated_cost(report: &Value) -> f64 {
    number(&report["heap"]["cost"]["overhead"])
}

fn check_cause(finding: &Value, cause: &str) -> Result<()> {
    ensure!(finding["cause"] == cause, "the cause is {}, not {cause}", text(&finding["cause"]));
    ensure!(!text(&finding["next"]).is_empty(), "does not say what to do next");
    Ok(())
}

fn is_growing(subject: &&Value) -> bool {
    subject["verdict"] == "growing"
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests;
