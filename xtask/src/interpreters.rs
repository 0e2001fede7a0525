//! `cargo xtask interpreters`: the tests of Python on versions that Debian 12 does not have.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::shell::{self, Run};
use crate::test;

/// Runs the tests of Python on conda-forge's builds, and those of Perl on the ones that you name.
#[derive(clap::Args)]
pub struct Args {
    /// The versions of Python
    #[arg(long, value_name = "VERSION", value_delimiter = ',', default_value = VERSIONS)]
    python: Vec<String>,
    /// A Perl to test too; may be repeated
    #[arg(long, value_name = "FILE")]
    perl: Vec<PathBuf>,
}

const VERSIONS: &str = "3.9,3.10,3.11,3.12,3.13,3.14,3.15";

pub fn run(args: Args) -> Result<()> {
    let mut programs = Vec::new();
    for version in &args.python {
        let prefix = test::conda(&format!("python-{version}"), &format!("python={version}"))?;
        programs.push(("python", prefix.join("bin/python3")));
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
