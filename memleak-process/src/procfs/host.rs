//! What to call this machine.

/// In a container the kernel's answer is the container's own name, so a pod passes on its node's.
const NAME_VARIABLE: &str = "MEMLEAK_HOST";

pub fn name() -> String {
    let given = std::env::var(NAME_VARIABLE).ok().filter(|name| !name.is_empty());
    given.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
}
