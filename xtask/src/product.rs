//! Which memleak binary a task runs.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::paths;
use crate::shell::{self, Run};

#[derive(clap::Args)]
pub struct Product {
    /// Use this memleak, in place of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Product {
    /// Builds it, unless one was named.
    pub fn path(&self) -> Result<PathBuf> {
        if let Some(binary) = &self.binary {
            return binary.canonicalize().with_context(|| format!("--binary {}", binary.display()));
        }
        shell::announce("Building memleak");
        shell::cargo().args(["build", "--locked", "--release", "--package=memleak"]).run()?;
        Ok(paths::target().join("release/memleak"))
    }
}
