//! The report for people. Its header and each site's first line are those of bcc's memleak.

mod listing;
pub(super) mod page;
mod sizes;

use std::fmt::{self, Write};

use jiff::tz::TimeZone;
use listing::{DEFAULT_TOP, Entry, Listing};
use page::{DIM, Page, STRONG};

use super::facts::{self, Fact};
use super::stack::{NO_STACK, Stacks};
use super::{Options, select};
use crate::model::{Census, Site, Snapshot, View};
use crate::units;

pub fn render(snapshot: &Snapshot, options: &Options) -> Result<String, fmt::Error> {
    let page = Page::new(options.colour, options.columns);
    let mut report = Report { snapshot, options, stacks: Stacks::new(snapshot), page };
    let views = select::views(snapshot, options);
    if let Some(census) = snapshot.census.as_ref().filter(|_| snapshot.is_census()) {
        report.census(census)?;
    } else if views.is_empty() {
        report
            .header("Top 0 stacks with outstanding allocations", &facts::context_facts(snapshot))?;
    }
    for (place, (kind, view)) in views.into_iter().enumerate() {
        let facts = if place == 0 { facts::summary } else { facts::view_facts };
        report.view(view, facts(snapshot, kind, view))?;
    }
    Ok(report.page.into_text())
}

struct Report<'a> {
    snapshot: &'a Snapshot,
    options: &'a Options,
    stacks: Stacks<'a>,
    page: Page,
}

impl Report<'_> {
    fn view(&mut self, view: &View, mut facts: Vec<Fact>) -> fmt::Result {
        let listing = Listing::of(self.snapshot, view, self.options);
        facts.extend(listing.facts());
        let sites = listing.entries.len();
        self.header(&format!("Top {sites} stacks with outstanding allocations"), &facts)?;
        for entry in &listing.entries {
            self.site(view, entry)?;
        }
        if self.options.sizes {
            sizes::write(
                &mut self.page,
                view,
                &self.stacks,
                self.options.top.unwrap_or(DEFAULT_TOP),
            )?;
        }
        writeln!(self.page)
    }

    fn census(&mut self, census: &Census) -> fmt::Result {
        let groups =
            &census.groups[..self.options.top.unwrap_or(DEFAULT_TOP).min(census.groups.len())];
        let mut facts = facts::context_facts(self.snapshot);
        let hidden = (census.groups.len() - groups.len()) as u64 + census.groups_omitted;
        let more = format!("{} (-T)", facts::counted(hidden, "more group"));
        facts.extend((hidden > 0).then(|| Fact::new("Hidden", more)));
        self.header(&format!("Top {} groups in the census", groups.len()), &facts)?;
        for group in groups {
            write!(self.page, "\n\t")?;
            self.page.paint(STRONG, &units::printable(&facts::group_summary(group)))?;
            writeln!(self.page)?;
            for fact in facts::group_facts(self.snapshot.kind, census, group) {
                self.page.fact("\t  ", &fact)?;
            }
        }
        writeln!(self.page)
    }

    fn header(&mut self, title: &str, facts: &[Fact]) -> fmt::Result {
        let time = self.snapshot.window.end().to_zoned_datetime(TimeZone::system());
        let time = time.strftime("%H:%M:%S");
        let header = format!("[{time}] {title}:");
        self.page.paint(STRONG, &header)?;
        writeln!(self.page)?;
        facts.iter().try_for_each(|fact| self.page.fact("  ", fact))
    }

    fn site(&mut self, view: &View, &Entry { site, amount }: &Entry) -> fmt::Result {
        let page = &mut self.page;
        write!(page, "\n\t")?;
        let line = format!("{} bytes in {} allocations from stack", amount.bytes, amount.count);
        page.paint(STRONG, &line)?;
        writeln!(page)?;
        for fact in facts::site_facts(self.snapshot.kind, view, site) {
            page.fact("\t  ", &fact)?;
        }
        for block in site.blocks.iter().filter(|_| !self.options.combined_only) {
            let age = units::seconds(block.age_seconds);
            write!(page, "\t  addr = {:x} size = {} age = {age}", block.address.0, block.size)?;
            if let Some(pid) = block.pid.filter(|_| self.snapshot.target.processes.len() > 1) {
                write!(page, " pid = {pid}")?;
            }
            writeln!(page)?;
        }
        page.fact("\t  ", &Fact::new("site", site.id.to_string()))?;
        write_stack(page, &self.stacks, site)
    }
}

/// A site's frames, as a report lists them.
pub fn stack_text(snapshot: &Snapshot, site: &Site, colour: bool) -> String {
    let mut page = Page::new(colour, None);
    // Writing into a string cannot fail.
    let _ = write_stack(&mut page, &Stacks::new(snapshot), site);
    page.into_text()
}

fn write_stack(page: &mut Page, stacks: &Stacks, site: &Site) -> fmt::Result {
    for index in stacks.telling(site) {
        write!(page, "\t\t{}", stacks.name(index))?;
        let place = stacks.place(index);
        if !place.is_empty() {
            page.paint(DIM, &format!("  {place}"))?;
        }
        writeln!(page)?;
    }
    if site.stack.is_empty() {
        writeln!(page, "\t\t{NO_STACK}")?;
    } else if site.truncated {
        writeln!(page, "\t\t[truncated: the outer callers are unknown]")?;
    }
    Ok(())
}
