//! The reader of ELF files, on Debian's libraries and on what its compilers make, checked against
//! binutils. These tests are here because they need those packages.

mod arm64_decoder;
mod fixture;
mod fuzz;
mod headers;
mod libraries;
mod sources;
mod unwind;

use anyhow::Result;
use memleak_common::cookie::{Cookie, Role};
use memleak_process::elf::internals::{self, Elf};
use memleak_process::elf::{Discovery, Probe, ProbeOptions};

/// Without a debug file.
fn discover(elf: &Elf, options: &ProbeOptions) -> Result<Discovery> {
    internals::discover(elf, options, || None)
}

fn options(return_probes: bool) -> ProbeOptions {
    ProbeOptions { prefix: None, pools: Vec::new(), return_probes }
}

trait ByFunction {
    fn cookies(&self, function: &str) -> Vec<Cookie>;
    fn roles(&self, function: &str) -> Vec<Role>;
}

impl ByFunction for Discovery {
    fn cookies(&self, function: &str) -> Vec<Cookie> {
        self.probes.iter().filter(|it| it.function == function).map(|it| it.cookie).collect()
    }

    fn roles(&self, function: &str) -> Vec<Role> {
        self.cookies(function).iter().map(|cookie| cookie.role).collect()
    }
}
