//! The tables of `--sizes`.

use std::fmt::{self, Write};

use super::page::{DIM, Page, STRONG};
use crate::model::{GrowingSize, SizeBucket, View};
use crate::render::facts::counted;
use crate::render::stack::Stacks;
use crate::units;

const BAR_WIDTH: f64 = 40.0;
const SITES_TO_A_SIZE: usize = 3;

pub fn write(page: &mut Page, view: &View, stacks: &Stacks, top: usize) -> fmt::Result {
    let Some(sizes) = &view.sizes else {
        return writeln!(page, "\n  No sizes were recorded for this view.");
    };
    page.paint(STRONG, "\n  Requests by size in bytes:")?;
    writeln!(page)?;
    histogram(page, &sizes.requests)?;
    if sizes.growing.is_empty() {
        return writeln!(page, "\n  No size has a growing count so far.");
    }
    page.paint(STRONG, "\n  Growing sizes:")?;
    writeln!(page)?;
    sizes.growing.iter().take(top).try_for_each(|size| growing(page, size, view, stacks))?;
    match sizes.growing.len().saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(page, "  and {} (-T)", counted(more as u64, "more size")),
    }
}

fn histogram(page: &mut Page, buckets: &[SizeBucket]) -> fmt::Result {
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(0);
    let digits = units::count(most).len();
    let width = units::count(buckets.iter().map(|bucket| bucket.to).max().unwrap_or(0)).len();
    for bucket in buckets {
        let bar = "#".repeat((bucket.count as f64 / most as f64 * BAR_WIDTH).ceil() as usize);
        let [from, to, count] = [bucket.from, bucket.to, bucket.count].map(units::count);
        let row = format!("    {from:>width$} to {to:<width$}  {count:>digits$}  {bar}");
        writeln!(page, "{}", row.trim_end())?;
    }
    Ok(())
}

fn growing(page: &mut Page, size: &GrowingSize, view: &View, stacks: &Stacks) -> fmt::Result {
    let pace = match size.blocks_per_minute {
        slow @ ..9.95 => format!("{slow:+.1}"),
        fast => format!("+{}", units::count(fast.round() as u64)),
    };
    let (bytes, blocks) = (units::count(size.size), counted(size.count, "block"));
    writeln!(page, "  {bytes:>10} bytes: {pace} a minute, {blocks} outstanding")?;
    for &id in size.sites.iter().take(SITES_TO_A_SIZE) {
        let site = view.sites.iter().find(|site| site.id == id);
        write!(page, "\t    from {}", site.map_or("a site".into(), |site| stacks.headline(site)))?;
        page.paint(DIM, &format!("  site {id}"))?;
        writeln!(page)?;
    }
    match size.sites.len().saturating_sub(SITES_TO_A_SIZE) {
        0 => Ok(()),
        more => writeln!(page, "\t    and {}", counted(more as u64, "more site")),
    }
}
