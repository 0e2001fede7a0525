//! A file per output format, each a pure function of a snapshot; and the safe way to a file.

mod facts;
pub mod file;
mod json;
mod options;
mod select;
mod sink;
mod stack;
mod text;

use anyhow::Result;
pub use options::{Format, Options, Sort, Weight};
pub use sink::Sink;

use crate::snapshot::Snapshot;

pub fn render(snapshot: &Snapshot, format: Format, options: &Options) -> Result<Vec<u8>> {
    Ok(match format {
        Format::Text => text::render(snapshot, options)?.into_bytes(),
        Format::Json => json::render(&select::narrow(snapshot, options))?,
    })
}
