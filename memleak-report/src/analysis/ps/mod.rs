//! Ranks a host's processes by what their footprints did, and groups them into services.

mod services;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use super::FootprintHistory;
use super::assess::{is_level, resolution};
use super::verdict::MIN_SECONDS;
use crate::model::ps::{Figures, Ranking, Service, WatchedProcess};
use crate::model::{
    Container, FORMAT, Limit, PsDiagnostic, TargetVerdict, Usage, VERSION, Verdict, Window,
};

/// One process, and its footprint at each look from the first that saw it.
#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// Its executable, if that can be seen.
    pub program: Option<std::path::PathBuf>,
    pub start_ticks: u64,
    pub unit: Option<Unit>,
    pub container: Option<Container>,
    /// Into [`Watch::seconds`].
    pub first_look: usize,
    pub footprints: Vec<u64>,
    /// At its first look and its last.
    pub usage: [Usage; 2],
    pub has_exited: bool,
}

/// A systemd unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unit {
    pub name: String,
    /// Unlike a login session or a user's unit, it is one job, and `--unit` finds it.
    pub is_system_service: bool,
}

/// All that was seen.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub host: String,
    pub window: Window,
    /// When each look was taken.
    pub seconds: Vec<f64>,
    pub processes: Vec<Watched>,
    /// How much shared memory the machine as a whole gained.
    pub shared_gain: i64,
    pub huge_page_bytes: Option<u64>,
    pub diagnostics: Vec<PsDiagnostic>,
}

/// `limit` gives a process's memory limit, and is asked only about those that grow.
pub fn rank(watch: &Watch, limit: impl Fn(u32) -> Option<Limit>) -> Ranking {
    let mut diagnostics = watch.diagnostics.clone();
    let (exited, running): (Vec<_>, Vec<_>) = watch.processes.iter().partition(|it| it.has_exited);
    for process in exited {
        let Figures { verdict, bytes, bytes_per_second, .. } = watch.judge(&[process]);
        if verdict == TargetVerdict::Growing {
            let (pid, name) = (process.pid, process.name.clone());
            diagnostics.push(PsDiagnostic::ExitedWhileGrowing {
                pid,
                name,
                bytes,
                bytes_per_second,
            });
        }
    }
    let mut groups: Vec<_> =
        services::group(&running).iter().map(|members| watch.service(members)).collect();
    groups.sort_by(|(a, _), (b, _)| order(&a.figures, &b.figures).then(a.pids.cmp(&b.pids)));
    for (service, processes) in groups.iter_mut().filter(|(it, _)| it.figures.is_growing()) {
        let Some(limit) = limit(service.pids[0]) else {
            let (pid, name) = (processes[0].pid, processes[0].name.clone());
            diagnostics.push(PsDiagnostic::LimitUnknown { pid, name });
            continue;
        };
        let left = (limit.free_bytes as f64 / service.figures.bytes_per_second).round();
        let all = processes.iter_mut().map(|it| &mut it.figures).chain([&mut service.figures]);
        all.filter(|it| it.is_growing()).for_each(|it| it.seconds_to_limit = Some(left));
    }
    let (services, processes): (_, Vec<_>) = groups.into_iter().unzip();
    Ranking {
        format: FORMAT,
        version: VERSION,
        kind: "ps",
        host: watch.host.clone(),
        window: watch.window,
        services,
        processes: processes.into_iter().flatten().collect(),
        notes: diagnostics.iter().map(PsDiagnostic::to_string).collect(),
    }
}

/// The most suspect first.
fn order(a: &Figures, b: &Figures) -> Ordering {
    let rise = |it: &Figures| match it.verdict {
        // All that a process which has just started has is a gain.
        TargetVerdict::Undecided if it.seconds >= MIN_SECONDS => it.gained_bytes.max(0),
        _ => 0,
    };
    let by_rate = b.bytes_per_second.total_cmp(&a.bytes_per_second);
    by_rate.then(rise(b).cmp(&rise(a))).then(b.bytes.cmp(&a.bytes))
}

impl Watch {
    /// `members` has the eldest first.
    fn service(&self, members: &[&Watched]) -> (Service, Vec<WatchedProcess>) {
        let entry = |&process: &&Watched| WatchedProcess {
            pid: process.pid,
            name: process.name.clone(),
            unit: process.unit.as_ref().map(|unit| unit.name.clone()),
            container: process.container.clone(),
            figures: self.judge(&[process]),
        };
        let mut processes: Vec<_> = members.iter().map(entry).collect();
        let WatchedProcess { name, unit, container, mut figures, .. } = processes[0].clone();
        if members.len() > 1 {
            figures = self.judge_together(members, &processes);
        }
        processes.sort_by(|a, b| order(&a.figures, &b.figures));
        let pids = processes.iter().map(|process| process.pid).collect();
        let next = services::next_command(members, &processes);
        (Service { name, unit, container, pids, figures, next }, processes)
    }

    /// Many workers can each gain too little to tell, and one worker's growth can be lost in the
    /// swings of the rest. So a service grows if its sum does, or any of its processes.
    fn judge_together(&self, members: &[&Watched], each: &[WatchedProcess]) -> Figures {
        let first_look = members.iter().map(|it| it.first_look).min();
        let throughout: Vec<_> =
            members.iter().copied().filter(|it| Some(it.first_look) == first_look).collect();
        let mut sum = self.judge(&throughout);
        let each = || each.iter().map(|process| &process.figures);
        sum.bytes = each().map(|it| it.bytes).sum();
        sum.gained_bytes = each().map(|it| it.gained_bytes).sum();
        let rate: f64 = each().map(|it| it.bytes_per_second).sum();
        let doubt = each().find(|it| it.verdict == TargetVerdict::Undecided);
        if rate > 0.0 && !sum.is_growing() {
            let growing = each().filter(|it| it.is_growing()).count();
            sum.evidence = format!("memory is growing in {growing} of its processes");
            (sum.verdict, sum.smallest_leak_per_second) = (TargetVerdict::Growing, None);
        } else if let (Some(doubt), TargetVerdict::Clear) = (doubt, sum.verdict) {
            sum.evidence = format!("in one of its processes, {}", doubt.evidence);
            (sum.verdict, sum.smallest_leak_per_second) = (TargetVerdict::Undecided, None);
        }
        sum.bytes_per_second = sum.bytes_per_second.max(rate);
        sum
    }

    /// Judges the sum of processes that were seen at the same looks.
    fn judge(&self, processes: &[&Watched]) -> Figures {
        let times = &self.seconds[processes[0].first_look..][..processes[0].footprints.len()];
        let sum_at = |look: usize| processes.iter().map(|it| it.footprints[look]).sum::<u64>();
        let (first, last) = (sum_at(0), sum_at(times.len() - 1));
        let mut history = FootprintHistory::of_ticks();
        for (look, seconds) in times.iter().enumerate() {
            history.push(seconds - times[0], sum_at(look) as f64 - first as f64);
        }
        let (judgement, seconds) = (history.judge().judgement, times[times.len() - 1] - times[0]);
        let mut figures = Figures {
            seconds: (seconds * 1e3).round() / 1e3,
            bytes: last,
            gained_bytes: last.cast_signed() - first.cast_signed(),
            evidence: format!("memory {}", judgement.evidence.as_deref().unwrap_or("moved")),
            ..Figures::default()
        };
        if judgement.verdict != Verdict::Growing {
            if is_level(&judgement, seconds) {
                let smallest = resolution(&judgement, self.huge_page_bytes) / seconds;
                figures.verdict = TargetVerdict::Clear;
                figures.smallest_leak_per_second = Some(smallest.ceil());
                figures.evidence = "memory is level".into();
            }
        } else if self.only_maps_more(processes, figures.gained_bytes) {
            figures.evidence += ", but in shared memory that the machine already had";
        } else {
            figures.verdict = TargetVerdict::Growing;
            figures.bytes_per_second = judgement.bytes_per_second.unwrap_or(0.0).round();
        }
        figures
    }

    /// A database's new connection touches its way through the buffers that all of them share.
    /// That raises its own figure, and takes no memory.
    fn only_maps_more(&self, processes: &[&Watched], gained: i64) -> bool {
        let of_one = |it: &&Watched| {
            it.usage[1].shared_bytes.cast_signed() - it.usage[0].shared_bytes.cast_signed()
        };
        let shared: i64 = processes.iter().map(of_one).sum();
        let own = (gained - shared + self.shared_gain.max(0)) as f64;
        shared > 0 && own < super::footprint::MIN_GAIN.max(gained as f64 / 10.0)
    }
}
