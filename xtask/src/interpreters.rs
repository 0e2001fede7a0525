//! `cargo xtask interpreters`: the tests of Python and Perl on versions that Debian 12 does not have.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::apt::Apt;
use crate::shell::{self, Run};
use crate::toolchain::Arch;
use crate::{paths, test};

/// Runs the tests of Python on conda-forge's builds, and those of Perl on other Debian releases'.
#[derive(clap::Args)]
pub struct Args {
    /// Only these versions of Python, such as 3.12
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    python: Vec<String>,
    /// Only the Perls of these Debian suites, such as trixie
    #[arg(long, value_name = "SUITE", value_delimiter = ',')]
    debian: Vec<String>,
    /// Only this Perl; may be repeated
    #[arg(long, value_name = "FILE")]
    perl: Vec<PathBuf>,
}

const PYTHONS: [&str; 7] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];
/// Perl 5.32, 5.40, and the newest.
const SUITES: [&str; 3] = ["bullseye", "trixie", "sid"];

pub fn run(mut args: Args) -> Result<()> {
    if args.python.is_empty() && args.debian.is_empty() && args.perl.is_empty() {
        args.python = PYTHONS.map(String::from).into();
        args.debian = SUITES.map(String::from).into();
    }
    let mut programs = Vec::new();
    for version in &args.python {
        let prefix = test::conda(&format!("python-{version}"), &format!("python={version}"))?;
        programs.push(("python", prefix.join("bin/python3")));
    }
    for suite in &args.debian {
        programs.push(("perl", debians_perl(suite)?));
    }
    programs.extend(args.perl.into_iter().map(|program| ("perl", program)));
    shell::cargo().arg("build").args(test::WORKSPACE).run()?;

    let mut failed = Vec::new();
    for (language, program) in programs {
        shell::announce(&format!("Testing {}", program.display()));
        let mut tests = test::runner(&["--test=runtimes", "--test=source_frames"])?;
        tests.env(format!("MEMLEAK_TEST_{}", language.to_uppercase()), &program);
        if tests.args(["--", language]).run().is_err() {
            failed.push(program.display().to_string());
        }
    }
    ensure!(failed.is_empty(), "tests failed with {}", failed.join(", "));
    Ok(())
}

/// A script that runs a suite's Perl on that suite's C library.
fn debians_perl(suite: &str) -> Result<PathBuf> {
    const SCRIPT: &str = r#"#!/bin/sh
root=${0%/*} machine=$(uname -m)-linux-gnu
libraries=$root/usr/lib/$machine:$root/lib/$machine
export PERL5LIB=$root/usr/lib/$machine/perl-base
exec $(find $root -path "*/$machine/ld-linux-*") --library-path $libraries $root/usr/bin/perl "$@"
"#;
    let root = paths::cached(&format!("perl-{suite}"), |root| {
        let apt = Apt::new(Arch::host(), Some(suite))?;
        apt.extract(&["libc6", "libcrypt1", "perl-base"], "./*", root)?;
        fs::write(root.join("run"), SCRIPT)?;
        Ok(fs::set_permissions(root.join("run"), Permissions::from_mode(0o755))?)
    })?;
    Ok(root.join("run"))
}
