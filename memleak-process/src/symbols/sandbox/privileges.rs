//! How the process that reads symbols gives up memleak's privileges.

use std::io;

use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// The user and the group that own nothing.
const NOBODY: u32 = 65534;

/// For good, in a process that has one thread. Without the capabilities to change its user, it
/// keeps that user and gives up the rest.
pub fn drop_all() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID) {
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    // Other processes of the same user must not reach its open files.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}
