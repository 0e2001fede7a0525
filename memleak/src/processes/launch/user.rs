//! The user who ran sudo. The account files are read directly, since a static binary has no NSS.

use std::io;
use std::path::Path;

use memleak_process::procfs::usage::read_lossy;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    name: Option<String>,
    home: Option<String>,
}

impl User {
    pub fn behind_sudo() -> Option<Self> {
        let number =
            |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let uid =
            number("SUDO_UID").filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
        let account = records("/etc/passwd")
            .into_iter()
            .find(|fields| fields.get(2) == Some(&uid.to_string()));
        let column = |index: usize| account.as_ref()?.get(index).cloned();
        let gid = number("SUDO_GID").or_else(|| column(3)?.parse().ok()).unwrap_or(uid);
        let name = std::env::var("SUDO_USER").ok().or_else(|| column(0));

        let joined = records("/etc/group").into_iter().filter_map(|fields| {
            let is_member = fields.get(3)?.split(',').any(|member| Some(member) == name.as_deref());
            fields[2].parse().ok().filter(|_| is_member)
        });
        let groups = [gid].into_iter().chain(joined).map(Gid::from_raw).collect();
        Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups,
            home: column(5),
            name,
        })
    }

    /// What sudo changed to root's.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &String)> {
        let values = [("USER", &self.name), ("LOGNAME", &self.name), ("HOME", &self.home)];
        values.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }

    /// For a child between fork and exec, which has one thread.
    pub fn assume(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

fn records(path: &str) -> Vec<Vec<String>> {
    let text = read_lossy(Path::new(path)).unwrap_or_default();
    text.lines().map(|line| line.split(':').map(str::to_owned).collect()).collect()
}
