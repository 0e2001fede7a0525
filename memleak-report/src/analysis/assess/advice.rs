//! What to do next about a finding.

use super::findings::Cluster;
use crate::analysis::handover;
use crate::model::{Heap, Kind, Snapshot};
use crate::units;

pub fn for_cluster(snapshot: &Snapshot, cluster: &Cluster) -> String {
    if let Some(known) = cluster.sites.first().and_then(|it| handover::native_holder(snapshot, it))
    {
        return known;
    }
    let lead = cluster.groups.first();
    let holding = lead.map(|lead| &lead.holding).or(cluster.sites.first().map(|it| &it.holding));
    let holder = holding.and_then(|holding| holding.held_by.as_ref()?.first());
    let is_lost = lead.is_some_and(|lead| lead.is_lost());
    if let Some(wait) =
        lead.and_then(|lead| lead.seconds_to_site).filter(|_| cluster.sites.is_empty())
    {
        return format!("keep tracing: the site should show within about {}", units::seconds(wait));
    }
    if cluster.sites.is_empty() {
        return match lead {
            _ if snapshot.kind == Kind::Trend => {
                "trace the process with memleak -p to find the site"
            }
            _ if snapshot.views().next().is_none() => {
                "look at the code that fills its holder; naming the site takes probes"
            }
            Some(lead) if !lead.sites.is_empty() => {
                "keep tracing, to tell which of the sites it is"
            }
            _ => "keep tracing, to find the site",
        }
        .into();
    }
    match holder {
        _ if is_lost => {
            "nothing points to these blocks: find the path that skips their free".into()
        }
        _ if lead.is_some_and(|lead| lead.is_thread_stacks()) => {
            "see that the threads that are started here end, and join or detach them".into()
        }
        _ if lead.is_some_and(|lead| lead.is_mapping()) => {
            "find the path that skips their release".into()
        }
        Some(holder) => format!("find the path that never removes them from {holder}"),
        None => "find what should free them; --scan shows whether anything still holds them".into(),
    }
}

pub fn for_retention(heap: &Heap) -> String {
    let (free, live) = (units::bytes(heap.free_bytes as f64), units::bytes(heap.bytes as f64));
    format!("{} keeps {free} free beside {live} of live blocks. {}", heap.name, heap.cure)
}

pub fn for_remainder(snapshot: &Snapshot) -> String {
    let explanation = snapshot.memory.as_ref().and_then(|memory| memory.explanation.clone());
    explanation.unwrap_or_else(|| "trace the process with memleak -p to see where it goes".into())
}
