//! Which processes make up one service, and the command that traces it.

use rustc_hash::FxHashMap;

use super::Watched;
use crate::model::ps::WatchedProcess;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Container(&'a str),
    Unit(&'a str),
    /// The PID of the eldest in a line of parents that run one program.
    Family(u32),
}

/// In each group the eldest comes first.
pub fn group<'a>(processes: &[&'a Watched]) -> Vec<Vec<&'a Watched>> {
    let by_pid: FxHashMap<_, _> = processes.iter().map(|&it| (it.pid, it)).collect();
    let master = |child: &&'a Watched| {
        let parent = *by_pid.get(&child.parent)?;
        // A worker may rename itself, and another user's executable cannot be seen.
        let is_alike = match (&parent.program, &child.program) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => parent.name == child.name,
        };
        (is_alike && parent.unit == child.unit && parent.container.is_none()).then_some(parent)
    };
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    for &process in processes {
        let key = match (&process.container, &process.unit) {
            (Some(container), _) => Key::Container(&container.id),
            (_, Some(unit)) if unit.is_system_service => Key::Unit(&unit.name),
            _ => {
                // Parents were read one by one, so a reused PID could close a loop.
                let line = std::iter::successors(Some(process), master).take(processes.len());
                Key::Family(line.last().unwrap_or(process).pid)
            }
        };
        groups.entry(key).or_default().push(process);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.sort_by_key(|it| (it.start_ticks, it.pid)));
    groups
}

/// `members` has the eldest first, and `ranked` the most suspect.
pub fn next_command(members: &[&Watched], ranked: &[WatchedProcess]) -> String {
    let eldest = members[0];
    let growing = ranked.iter().filter(|process| process.figures.is_growing()).count();
    // The line is for pasting into a shell, and whoever starts a service names it.
    let is_plain = |name: &str| {
        !name.starts_with('-')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._:-".contains(c))
    };
    let target = match (&eldest.container, &eldest.unit) {
        _ if growing == 1 && members.len() > 1 => format!("-p {}", ranked[0].pid),
        (Some(it), _) if is_plain(&it.id) => format!("--container {}", it.short_id()),
        _ if members.len() == 1 => format!("-p {}", eldest.pid),
        (None, Some(it)) if it.is_system_service && is_plain(&it.name) => {
            format!("--unit {}", it.name)
        }
        _ => format!("-p {} -f", eldest.pid),
    };
    format!("sudo memleak {target}")
}
