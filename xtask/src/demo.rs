//! `cargo xtask demo`: memleak finding the leak in a sample service.

use std::io::Write;
use std::path::Path;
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
/// The group of the leaked sessions, by their usable size in glibc.
const SESSIONS: &str = "328-byte blocks";
/// Holds more than the leak, and is no bug.
const CACHE: &str = "page_cache";

/// Builds memleak, starts a leaking service, counts its heap, and traces the leak.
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
    let pid = service.pid().to_string();

    shell::announce("First a census: what is in the heap already, and what holds it?");
    let census = show(&memleak, &["census", "-p", &pid, "-T", "2"])?;
    let group = |name| census.split("\n\n").skip(1).find(|group| group.contains(name));
    let is_lost = group(SESSIONS).is_some_and(|sessions| sessions.contains("lost"));
    ensure!(is_lost, "the census does not show the {SESSIONS} as lost");
    ensure!(group(CACHE).is_some(), "the census does not show what {CACHE} holds");
    shell::announce(&format!("{CACHE} holds most of the heap, but nothing holds the {SESSIONS}"));

    shell::announce(&format!(
        "Then a trace of {SECONDS} s: what grows, and which code allocates it?"
    ));
    let report = show(&memleak, &["-p", &pid, SECONDS, "1"])?;
    let first_site = report.split("allocations from stack").nth(1).unwrap_or_default();
    ensure!(first_site.contains(CULPRIT), "memleak did not put the leak, {CULPRIT}, first");
    shell::announce(&format!("The first site is the leak: see checkout() in {SOURCE}"));
    Ok(())
}

/// Runs memleak, prints its report, and returns it.
fn show(memleak: &Path, arguments: &[&str]) -> Result<String> {
    shell::announce(&format!("sudo memleak {}", arguments.join(" ")));
    let mut command = shell::as_root("env");
    // The report passes through a pipe, to be checked, and should look as it does on a terminal.
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        command.arg("CLICOLOR_FORCE=1");
    }
    let report = command.arg(memleak).args(arguments).read()?;
    writeln!(std::io::stdout(), "{report}\n")?;
    Ok(report)
}
