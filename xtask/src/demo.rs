//! `cargo xtask demo`: memleak finding the leak in a sample service.

use std::io::Write;
use std::process::Command;

use anyhow::{Result, ensure};
use memleak_tests::Target;

use crate::paths;
use crate::product::Product;
use crate::shell::{self, Run};

const SOURCE: &str = "xtask/demo/shop.c";
const SECONDS: &str = "15";
/// Allocates what the service leaks.
const CULPRIT: &str = "open_session";

/// Builds memleak, starts a leaking service, and finds the leak.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    product: Product,
}

pub fn run(args: Args) -> Result<()> {
    let memleak = args.product.path()?;
    let shop = paths::created(paths::target().join("demo"))?.join("shop");
    Command::new("cc")
        .args(["-O2", "-g", "-fomit-frame-pointer", SOURCE, "-o"])
        .arg(&shop)
        .current_dir(paths::root())
        .run()?;

    shell::announce(&format!("Starting {SOURCE}: a full cache, busy requests, and one leak"));
    let service = Target::start(&mut Command::new(shop));
    let arguments = ["-p", &service.pid().to_string(), SECONDS, "1"];
    shell::announce(&format!("sudo memleak {}", arguments.join(" ")));
    let mut command = shell::as_root("env");
    // The report passes through a pipe, to be checked, and should look as it does on a terminal.
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        command.arg("CLICOLOR_FORCE=1");
    }
    let report = command.arg(memleak).args(arguments).read()?;
    writeln!(std::io::stdout(), "{report}")?;

    let first_site = report.split("allocations from stack").nth(1).unwrap_or_default();
    ensure!(first_site.contains(CULPRIT), "memleak did not put the leak, {CULPRIT}, first");
    shell::announce(&format!("The first site is the leak: see checkout() in {SOURCE}"));
    Ok(())
}
