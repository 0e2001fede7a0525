//! Metrics in Prometheus's text format, for a textfile collector or a scrape.

mod sites;

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{Options, select};
use crate::model::{Assessment, Census, Snapshot, Target, TargetVerdict, View};
use crate::units::printable;

const DEFAULT_TOP: usize = 20;
const LONGEST_LABEL: usize = 200;

type Labels = Vec<(&'static str, String)>;

pub fn render(snapshot: &Snapshot, options: &Options) -> Result<String, fmt::Error> {
    let mut metrics = Metrics::default();
    let target = target_labels(&snapshot.target);
    metrics.target(snapshot, &target);
    if let Some(assessment) = &snapshot.assessment {
        metrics.assessment(assessment, &target);
    }
    if let Some(census) = &snapshot.census {
        metrics.census(census, options.top.unwrap_or(DEFAULT_TOP), &target);
    }
    for (kind, view) in select::views(snapshot, options) {
        let labels = with(&target, "view", kind.name());
        metrics.view(view, &labels);
        for group in sites::leading(snapshot, view, options, options.top.unwrap_or(DEFAULT_TOP)) {
            metrics.site(&group, &labels);
        }
    }
    let mut registry = Registry::with_prefix("memleak");
    registry.register_collector(Box::new(metrics));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

/// Its name, and the container and pod that all of it is in, under cAdvisor's label names.
fn target_labels(target: &Target) -> Labels {
    let containers = Vec::from_iter(target.containers());
    let container = containers.first().filter(|_| containers.len() == 1);
    let pod = containers.first().and_then(|first| first.pod.as_ref());
    let pod = pod.filter(|&pod| containers.iter().all(|it| it.pod.as_ref() == Some(pod)));
    let labels = [
        ("target", Some(target.name.as_str())),
        ("container", container.map(|container| container.title())),
        ("pod", pod.map(|pod| pod.name.as_str())),
        ("namespace", pod.and_then(|pod| pod.namespace.as_deref())),
    ];
    let known = labels.into_iter().filter_map(|(name, value)| Some((name, value?)));
    known.fold(Labels::new(), |labels, (name, value)| with(&labels, name, value))
}

fn with(labels: &Labels, name: &'static str, value: &str) -> Labels {
    let value = printable(value).chars().take(LONGEST_LABEL).collect();
    labels.iter().cloned().chain([(name, value)]).collect()
}

#[derive(Debug, Default)]
struct Metrics(Vec<Family>);

#[derive(Debug)]
struct Family {
    /// A counter's ends in `_total`.
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

fn flag(value: bool) -> Option<f64> {
    Some(f64::from(u8::from(value)))
}

impl Metrics {
    /// What is unknown gets no sample.
    fn add(&mut self, labels: &Labels, name: &'static str, help: &'static str, value: Option<f64>) {
        let Some(value) = value.filter(|value| value.is_finite()) else { return };
        let sample = (labels.clone(), value);
        match self.0.iter_mut().find(|family| family.name == name) {
            Some(family) => family.samples.push(sample),
            None => self.0.push(Family { name, help, samples: vec![sample] }),
        }
    }

    fn target(&mut self, snapshot: &Snapshot, labels: &Labels) {
        let mut add = |name, help, value| self.add(labels, name, help, value);
        let time = snapshot.window.end().as_millisecond() as f64 / 1e3;
        add("report_timestamp_seconds", "When these figures were taken.", Some(time));
        add("window_seconds", "How long the target was traced.", Some(snapshot.window.seconds));
        add("target_running", "0 once the target has exited.", flag(!snapshot.target_exited()));
        let Some(memory) = &snapshot.memory else { return };
        let limit = memory.limit.map(|limit| (limit.bytes as f64, limit.free_bytes as f64));
        add("limit_bytes", "The cgroup's or the machine's memory.", limit.map(|limit| limit.0));
        add("limit_free_bytes", "What is left below the limit.", limit.map(|limit| limit.1));
        for (kind, of) in super::facts::USAGE_PARTS {
            let help = "The target's memory as the kernel counts it.";
            let bytes = Some(of(&memory.end) as f64);
            self.add(&with(labels, "kind", kind), "target_memory_bytes", help, bytes);
        }
    }

    fn assessment(&mut self, assessment: &Assessment, labels: &Labels) {
        for verdict in TargetVerdict::ALL {
            let (labels, help) =
                (with(labels, "verdict", verdict.name()), "1 for the target's verdict.");
            self.add(&labels, "target_verdict", help, flag(verdict == assessment.verdict));
        }
        let mut add = |name, help, value| self.add(labels, name, help, value);
        let finding = Some(assessment).filter(|assessment| assessment.is_finding());
        let rate = finding.and_then(|finding| finding.bytes_per_second).unwrap_or(0.0);
        let help = "The target's rate while it is growing and that is not ignored, or 0.";
        add("target_growth_bytes_per_second", help, Some(rate));
        let help = "When the target's resident memory would reach the limit at that rate.";
        add("target_time_to_limit_seconds", help, finding.and_then(|it| it.seconds_to_limit));
        let help = "While the target is clear, a slower leak than this could have been missed.";
        add("target_smallest_leak_bytes_per_second", help, assessment.smallest_leak_per_second);
    }

    fn census(&mut self, census: &Census, top: usize, labels: &Labels) {
        for heap in &census.heaps {
            let labels = with(labels, "heap", &heap.name);
            let mut add =
                |name, help, bytes: u64| self.add(&labels, name, help, Some(bytes as f64));
            add("heap_live_bytes", "A heap's live blocks, whenever allocated.", heap.bytes);
            add(
                "heap_free_bytes",
                "Resident memory that its allocator keeps free.",
                heap.free_bytes,
            );
        }
        for group in census.groups.iter().take(top) {
            let labels = with(labels, "group", &group.key.to_string());
            let labels = with(&labels, "type", &super::facts::group_name(group));
            let mut add = |name, help, value| self.add(&labels, name, help, Some(value));
            add("group_bytes", "The live blocks of one size and type.", group.bytes as f64);
            let rate = group.judgement.bytes_per_second.filter(|_| group.judgement.is_finding());
            add(
                "group_growth_bytes_per_second",
                "Their rate while growing, or 0.",
                rate.unwrap_or(0.0),
            );
        }
    }

    fn view(&mut self, view: &View, labels: &Labels) {
        let mut add = |name, help, value| self.add(labels, name, help, value);
        let (bytes, count) = (Some(view.bytes as f64), Some(view.count as f64));
        add("outstanding_bytes", "Allocated while traced and not yet freed.", bytes);
        add("outstanding_allocations", "Allocations made while traced and not yet freed.", count);
        let allocated = view.allocated_bytes.map(|bytes| bytes as f64);
        add("allocated_bytes_total", "Allocated while traced, freed or not.", allocated);
        let all = sites::Group::of(&view.sites);
        add("growing_sites", "Sites judged to be growing, less ignored ones.", Some(all.growing));
        add("growth_bytes_per_second", "The rate of those sites together.", Some(all.rate));
        add("exact", "1 if the figures are exact, 0 if they are estimates.", flag(view.exact));
        add("coverage_ratio", "The share of calls that were seen.", Some(view.coverage));
        let overhead = view.cost.as_ref().map(|cost| cost.overhead);
        add("overhead_ratio", "The CPU time that tracing costs the target.", overhead);
        let budget = view.cost.as_ref().and_then(|cost| cost.budget);
        add("overhead_budget_ratio", "The limit on that cost.", budget);
        let dropped = view.dropped;
        for (what, count) in
            [("blocks", dropped.blocks), ("stacks", dropped.stacks), ("frees", dropped.frees)]
        {
            let help = "Data that was lost while tracing.";
            self.add(&with(labels, "what", what), "dropped_total", help, Some(count as f64));
        }
    }

    fn site(&mut self, (name, group): &(sites::Name, sites::Group), labels: &Labels) {
        let labels = with(&with(labels, "site", &name.key), "function", &name.function);
        let mut add = |name, help, value| self.add(&labels, name, help, value);
        add(
            "site_outstanding_bytes",
            "A site's share of the outstanding bytes.",
            Some(group.bytes),
        );
        add("site_outstanding_allocations", "Its share of the allocations.", Some(group.count));
        add("site_growing", "1 if the site is growing and not ignored.", flag(group.growing > 0.0));
        add("site_growth_bytes_per_second", "Its rate while growing, or 0.", Some(group.rate));
        let help = "When the site alone would reach the memory limit.";
        add("site_time_to_limit_seconds", help, group.seconds_to_limit);
        add("site_change_bytes", "Against the previous report or the old snapshot.", group.delta);
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let counter = family.name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let name = counter.unwrap_or(family.name);
            let mut encoder = encoder.encode_descriptor(name, family.help, None, kind)?;
            for (labels, value) in &family.samples {
                let mut encoder = encoder.encode_family(labels)?;
                match counter {
                    Some(_) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    None => encoder.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
