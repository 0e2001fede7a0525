//! An interactive flame graph in SVG.

use std::io;

use inferno::flamegraph::color::{
    BackgroundColor, BasicPalette, Color, Palette, PaletteMap, StrokeColor,
};
use inferno::flamegraph::{self, TextTruncateDirection};

use super::facts::{change, counted, size};
use super::folded::{Frames, GROWING};
use super::markup::{escape, legal};
use super::stack::{NO_STACK, Stacks, TRUNCATED};
use super::{Weight, folded};
use crate::model::{Kind, Snapshot, View, ViewKind};
use crate::units;

/// With more stacks than this, the narrowest frames are left out so that a browser stays quick.
const MANY_STACKS: usize = 2000;
const BACKGROUND: Color = Color { r: 0xf7, g: 0xfa, b: 0xf6 };
const RED: Color = Color { r: 0xf0, g: 0x5a, b: 0x4a };

pub fn render(
    snapshot: &Snapshot,
    kind: ViewKind,
    view: &View,
    weight: Weight,
) -> io::Result<Vec<u8>> {
    let title = legal(&title(snapshot, kind, weight));
    if view.sites.iter().all(|site| weight.of(site) == 0) {
        return Ok(empty(&title).into_bytes());
    }
    let stacks = Stacks::new(snapshot);
    let lines = folded::lines(snapshot, view, weight, Frames::Drawn);
    let lines: Vec<_> = lines.into_iter().map(|line| legal(&line)).collect();

    let mut greens = greens(snapshot, &stacks);
    greens.insert(GROWING, RED);
    let mut options = flamegraph::Options::default();
    options.title = title;
    options.subtitle = Some(subtitle(snapshot, view, weight));
    options.count_name = if weight.is_count() { "allocations" } else { "bytes" }.into();
    options.colors = Palette::Basic(BasicPalette::Mem);
    options.palette_map = Some(&mut greens);
    options.stroke_color = StrokeColor::Color(BACKGROUND);
    options.bgcolors = Some(BackgroundColor::Flat(BACKGROUND));
    options.deterministic = true;
    options.frame_height = 18;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = if lines.len() > MANY_STACKS { 0.02 } else { 0.0 };
    // inferno sorts whole lines, which puts `a::b` between `a` and `a;c` and so splits `a` in two.
    // As a chart it keeps our order, reversed.
    options.flame_chart = true;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
    Ok(outline_growing(String::from_utf8_lossy(&svg).into_owned()).into_bytes())
}

/// A red outline keeps the mark in sight however narrow it is, as for a new leak beside a large cache.
fn outline_growing(mut svg: String) -> String {
    let Color { r, g, b } = RED;
    let red = format!("rgb({r},{g},{b})");
    let rule =
        format!(r#"<style>#frames rect[fill="{red}"] {{ stroke:{red}; stroke-width:3 }}</style>"#);
    svg.insert_str(svg.rfind("</svg>").unwrap_or(svg.len()), &rule);
    svg + "\n"
}

/// The usual memory palette, in tints that black text is easier to read on.
fn greens(snapshot: &Snapshot, stacks: &Stacks) -> PaletteMap {
    let names = (0..snapshot.frames.len()).map(|index| folded::field(&stacks.name(index)));
    let mut greens = PaletteMap::default();
    // The root has the empty name.
    for name in names.chain(["", NO_STACK, TRUNCATED].map(String::from)) {
        let [r, g, b, ..] = xxhash_rust::xxh3::xxh3_64(name.as_bytes()).to_le_bytes();
        greens.insert(name, Color { r: 95 + r / 4, g: 198 + g / 8, b: 110 + b / 4 });
    }
    greens
}

/// Whether the stacks are a census's holders.
fn is_census(snapshot: &Snapshot) -> bool {
    snapshot.census.is_some() && snapshot.modules.is_empty()
}

fn title(snapshot: &Snapshot, kind: ViewKind, weight: Weight) -> String {
    if is_census(snapshot) {
        return format!("{}: who holds what", snapshot.target.title());
    }
    let what = match weight {
        Weight::Live => "outstanding bytes",
        Weight::Allocated => "all bytes allocated",
        Weight::Count => "outstanding allocations",
        Weight::AllocatedCount => "all allocations",
    };
    format!("{}: {what} ({})", snapshot.target.title(), kind.name())
}

fn subtitle(snapshot: &Snapshot, view: &View, weight: Weight) -> String {
    let sum = |of: fn(super::options::Amount) -> u64| {
        view.sites.iter().map(|site| of(weight.amount(site))).fold(0, u64::saturating_add)
    };
    let about = if view.exact { "" } else { "an estimated " };
    let (bytes, count) = (size(sum(|all| all.bytes)), counted(sum(|all| all.count), "allocation"));
    let mut text = format!("{about}{bytes} in {count}");
    if snapshot.kind == Kind::Diff {
        text += "; red grew, blue shrank";
        let gone = view.sites.iter().filter(|site| weight.of(site) == 0);
        let gone: f64 = gone.filter_map(|site| site.delta_bytes).map(|delta| delta as f64).sum();
        if gone < 0.0 {
            text += &format!("; sites that are gone ({}) have no width", change(gone));
        }
    } else if !is_census(snapshot) {
        text += &format!(", over {}", units::seconds(snapshot.window.seconds));
        if view.sites.iter().any(|site| site.judgement.is_finding()) {
            text += "; red marks the growing sites";
        }
    }
    if view.sites_omitted > 0 {
        text += &format!("; {} left out", counted(view.sites_omitted, "site"));
    }
    if view.dropped.blocks > 0 {
        text += &format!("; {} not tracked", counted(view.dropped.blocks, "allocation"));
    }
    text
}

/// inferno takes having nothing to draw for an error.
fn empty(title: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="80" font-family="monospace" text-anchor="middle">
<text x="50%" y="24" font-size="17">{}</text>
<text x="50%" y="56" font-size="12">There is nothing to draw. The text report says why.</text>
</svg>
"#,
        escape(title)
    )
}
