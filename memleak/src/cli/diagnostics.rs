//! Where `log` records go, those of the kernel side included: to stderr.

use std::io::Write;

use log::{LevelFilter, Log, Metadata, Record};
use memleak_report::units::printable;

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level() && metadata.target().starts_with("memleak")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let side =
                if record.target().starts_with("memleak_ebpf") { "kernel side: " } else { "" };
            for line in record.args().to_string().lines() {
                let _ = writeln!(std::io::stderr(), "memleak: {side}{}", printable(line));
            }
        }
    }

    fn flush(&self) {}
}

/// Warnings are always shown.
pub fn enable(verbose: bool) {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Warn });
}
