//! Installing Debian packages.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};

/// Packages ask this program whether to start their service; status 101 means no.
const POLICY: &str = "/usr/sbin/policy-rc.d";

/// Installs those of `packages` that are missing, without starting their services. On a system
/// without apt it only says what is needed.
pub fn install(packages: &[&str]) -> Result<()> {
    if !shell::has("apt-get") {
        eprintln!("note: this needs what Debian packages as: {}", packages.join(" "));
        return Ok(());
    }
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat", "${db:Status-Status} ${Package}\n"])
        .read()?;
    let installed: Vec<_> =
        installed.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> =
        packages.iter().copied().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    shell::announce(&format!("Installing {}", missing.join(" ")));
    let _no_services = NoServices::start()?;
    apt_get().arg("update").run()?;
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

fn apt_get() -> Command {
    let mut command = shell::as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Use-Pty=0"]);
    command
}

/// While this lives, packages do not start their services.
struct NoServices;

impl NoServices {
    /// `None` where the administrator has a policy already, which is left to decide.
    fn start() -> Result<Option<Self>> {
        if Path::new(POLICY).exists() {
            return Ok(None);
        }
        let draft = tempfile::NamedTempFile::new()?;
        fs::write(&draft, "#!/bin/sh\nexit 101\n")?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))?;
        shell::as_root("cp").arg(draft.path()).arg(POLICY).run()?;
        Ok(Some(Self))
    }
}

impl Drop for NoServices {
    fn drop(&mut self) {
        if let Err(error) = shell::as_root("rm").arg(POLICY).run() {
            eprintln!("xtask: {error:#}; remove {POLICY} by hand");
        }
    }
}
