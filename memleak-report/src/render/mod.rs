//! A file per output format, each a pure function of a snapshot.

mod facts;
mod flamegraph;
mod folded;
mod holders;
mod html;
mod json;
mod markup;
mod options;
mod pprof;
pub mod prometheus;
pub mod ps;
mod select;
mod stack;
mod text;
pub mod top;

use anyhow::{Result, ensure};
pub use options::{Format, Options, Sort, Weight};
pub use stack::Stacks;
pub use text::stack_text;

use crate::model::{Kind, Snapshot, View, ViewKind};

pub fn render(snapshot: &Snapshot, format: Format, options: &Options) -> Result<Vec<u8>> {
    let weight = options.weight;
    ensure!(
        snapshot.kind != Kind::Diff || weight.is_live() || !format.has_one_view(),
        "a diff is drawn by what is outstanding; use --weight live or count"
    );
    let census = snapshot.census.as_ref().filter(|_| snapshot.is_census() && format.has_one_view());
    let drawn = census.map(|census| holders::as_stacks(snapshot, census));
    let narrowed = || select::narrow(drawn.as_ref().unwrap_or(snapshot), options);
    match format {
        Format::Text => Ok(text::render(snapshot, options)?.into_bytes()),
        Format::Json => Ok(json::render(&narrowed())?),
        Format::Html => Ok(html::render(&narrowed(), options)?.into_bytes()),
        Format::Prometheus => Ok(prometheus::render(snapshot, options)?.into_bytes()),
        Format::Folded => first_view(&narrowed(), |snapshot, _, view| {
            Ok(folded::render(snapshot, view, weight).into_bytes())
        }),
        Format::Flamegraph => first_view(&narrowed(), |snapshot, kind, view| {
            Ok(flamegraph::render(snapshot, kind, view, weight)?)
        }),
        Format::Pprof => first_view(&narrowed(), |snapshot, kind, view| {
            Ok(pprof::render(snapshot, kind, view, weight))
        }),
    }
}

/// Views overlap, so a format that adds up all it is given gets one of them.
fn first_view(
    snapshot: &Snapshot,
    render: impl FnOnce(&Snapshot, ViewKind, &View) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let empty = View::default();
    let (kind, view) = snapshot.views().next().unwrap_or((ViewKind::Heap, &empty));
    render(snapshot, kind, view)
}

#[cfg(test)]
mod tests;
