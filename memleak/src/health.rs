//! Whether the threads that a trace depends on are still at work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use anyhow::{Result, bail};

/// The first failure. After one, the figures would stand still and look like a healthy target's.
#[derive(Default)]
pub struct Health(OnceLock<String>);

impl Health {
    /// Runs a thread's whole `work`, and keeps its error or its panic.
    pub fn watch(&self, job: &str, work: impl FnOnce() -> Result<()>) {
        let cause = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "it panicked, which is a bug in memleak".into(),
        };
        let _ = self.0.set(format!("the thread that {job} has stopped ({cause})"));
    }

    pub fn check(&self) -> Result<()> {
        match self.0.get() {
            Some(failure) => bail!("{failure}, so a report would mislead; start memleak again"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_or_an_error_fails_every_later_check() {
        let (panicked, failed) = (Health::default(), Health::default());
        panicked.watch("idles", || Ok(()));
        assert!(panicked.check().is_ok());
        panicked.watch("counts", || panic!("on purpose"));
        panicked.watch("idles", || bail!("a later effect"));
        let error = panicked.check().unwrap_err().to_string();
        assert!(error.contains("counts has stopped (it panicked"), "{error}");

        failed.watch("counts", || bail!("no memory"));
        assert!(failed.check().unwrap_err().to_string().contains("(no memory)"));
    }
}
