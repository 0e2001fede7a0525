//! A process's cgroups, and the systemd units that their paths name.

use std::path::{Path, PathBuf};

use memleak_report::analysis::ps::Unit;

use super::usage::read_lossy;

/// The process's place in each cgroup hierarchy.
pub fn paths(pid: u32) -> Vec<PathBuf> {
    let text = read_lossy(Path::new(&format!("/proc/{pid}/cgroup"))).unwrap_or_default();
    text.lines().filter_map(|line| Some(line.splitn(3, ':').nth(2)?.into())).collect()
}

/// The system's service manager. It names a unit's cgroup after the unit, so this needs neither
/// D-Bus nor systemctl.
pub struct Systemd {
    roots: Vec<PathBuf>,
}

impl Systemd {
    /// It is process 1. In a container, its tree may start below the top.
    pub fn find() -> Self {
        let mut roots = paths(1);
        for root in roots.iter_mut().filter(|root| root.ends_with("init.scope")) {
            root.pop();
        }
        roots.push("/".into());
        roots.sort();
        roots.dedup();
        Self { roots }
    }

    /// The system's units that a cgroup is in, the outermost first.
    pub fn units(&self, cgroup: &Path) -> Vec<String> {
        let below = self.roots.iter().filter_map(|root| cgroup.strip_prefix(root).ok());
        below.flat_map(units_of).collect()
    }

    /// The unit that tells most about a process in these cgroups: a user's own, if it is in one.
    pub fn unit(&self, cgroups: &[PathBuf]) -> Option<Unit> {
        // Under cgroup version 1, some hierarchies stop at the slice.
        let deepest = cgroups.iter().max_by_key(|path| path.iter().count())?;
        let name = self.units(deepest).pop().filter(|name| !name.ends_with(".slice"))?;
        if name.starts_with("user@") {
            let mut parts = deepest.iter().rev().filter_map(|part| part.to_str());
            let name = parts.find(|part| is_unit(part))?.to_owned();
            return Some(Unit { name, is_system_service: false });
        }
        Some(Unit { is_system_service: name.ends_with(".service"), name })
    }
}

pub fn is_unit(name: &str) -> bool {
    [".service", ".scope", ".slice"].iter().any(|kind| name.ends_with(kind))
}

/// The units that a cgroup is in, by its path from their manager's root: the slices, then one
/// service or scope. What lies below that is named by the unit itself, such as a user's manager or
/// a container.
fn units_of(path: &Path) -> Vec<String> {
    // Outside memleak's cgroup namespace, a path starts with "..".
    let parts = path.iter().map(|part| part.to_string_lossy()).skip_while(|part| part == "..");
    let mut units = Vec::new();
    for part in parts.take_while(|part| is_unit(part)) {
        units.push(part.to_string());
        if !part.ends_with(".slice") {
            break;
        }
    }
    units
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_systems_services_are_one_job() {
        let systemd = Systemd { roots: vec!["/".into()] };
        let unit = |path: &str| {
            let unit = systemd.unit(&["/system.slice".into(), path.into()])?;
            Some((unit.name, unit.is_system_service))
        };
        assert_eq!(unit("/system.slice/api.service/workers"), Some(("api.service".into(), true)));
        assert_eq!(unit("/user.slice/session-4.scope"), Some(("session-4.scope".into(), false)));
        assert_eq!(
            unit("/user.slice/user@1000.service/app.slice/api.service"),
            Some(("api.service".into(), false))
        );
        assert_eq!(unit("/"), None);
    }
}
