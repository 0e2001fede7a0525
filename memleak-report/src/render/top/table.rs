//! The table of sites.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table, TableState};

use super::rows::Order;
use super::{Top, draw};
use crate::model::{Site, View};
use crate::render::stack::Stacks;
use crate::render::{Sort, facts};
use crate::units;

const SPARK_WIDTH: usize = 12;
/// In a narrower terminal the count is left out, unless it is the order.
const WIDE: u16 = 100;

/// Title, width, and the order that it stands for.
const COLUMNS: [(&str, Constraint, Option<Order>); 7] = [
    (" VERDICT", Constraint::Length(10), Some(Order::Suspicion)),
    ("RATE", Constraint::Length(11), Some(Order::By(Sort::Growth))),
    ("HOLDS", Constraint::Length(9), Some(Order::By(Sort::Size))),
    ("COUNT", Constraint::Length(10), Some(Order::By(Sort::Count))),
    ("CHANGE", Constraint::Length(10), Some(Order::Change)),
    (" OVER TIME", Constraint::Length(SPARK_WIDTH as u16 + 2), None),
    ("SITE", Constraint::Fill(1), None),
];

impl Top {
    pub(super) fn table(&mut self, frame: &mut Frame, area: Rect) {
        // Only the rows on screen are built, so scrolling is ours to do.
        self.page = usize::from(area.height.saturating_sub(1)).max(1);
        let selected = self.cursor.selected().unwrap_or(0);
        let first = self.cursor.offset().min(self.rows.len().saturating_sub(self.page));
        let first = first.clamp((selected + 1).saturating_sub(self.page), selected);
        *self.cursor.offset_mut() = first;

        let Some((_, view)) = self.view().filter(|_| !self.rows.is_empty()) else {
            return frame.render_widget(Line::from(self.why_empty().dim()), area);
        };
        let count = Some(Order::By(Sort::Count));
        let shown = COLUMNS
            .map(|(.., order)| order != count || area.width >= WIDE || order == Some(self.order));
        let pick = |cells: [Line<'static>; 7]| {
            Row::new(cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell)))
        };
        let header = COLUMNS.map(|(title, _, order)| {
            let title =
                if order == Some(self.order) { format!("{title}▾").cyan() } else { title.into() };
            let figure = order.is_some_and(|order| order != Order::Suspicion);
            if figure { title.into_right_aligned_line() } else { title.into() }
        });
        let stacks = Stacks::new(&self.snapshot);
        let rows = self.rows.iter().skip(first).take(self.page);
        let sites: Vec<_> = rows.clone().map(|row| &view.sites[row.site]).collect();
        let rows = rows.zip(stacks.labels(&sites));
        let rows =
            rows.map(|(row, label)| pick(cells(label, view, &view.sites[row.site], row.change)));
        let widths =
            COLUMNS.iter().zip(shown).filter_map(|(column, shown)| shown.then_some(column.1));
        let table = Table::new(rows, widths).header(pick(header).bold()).row_highlight_style(
            Style::new().fg(ratatui::style::Color::Reset).not_dim().reversed(),
        );
        frame.render_stateful_widget(
            table,
            area,
            &mut TableState::new().with_selected(selected - first),
        );
    }

    fn why_empty(&self) -> &'static str {
        if self.view().is_none() {
            " Attaching."
        } else if !self.filter.is_empty() {
            " No site matches the filter. Esc clears it."
        } else if self.baseline.is_some() {
            " Nothing has changed since the baseline. Esc clears it."
        } else {
            " Nothing that was allocated since the attach is outstanding."
        }
    }
}

fn cells(label: Vec<String>, view: &View, site: &Site, change: i64) -> [Line<'static>; 7] {
    let judgement = &site.judgement;
    let tone = draw::style(facts::verdict_tone(judgement));
    let verdict =
        if judgement.ignored { "ignored" } else { facts::verdict_word(judgement.verdict) };
    let figure = |text: Option<String>| Line::from(text.unwrap_or_default()).right_aligned();
    let seconds = view.timeline.as_ref().map_or(&[][..], |timeline| &timeline.seconds);
    // Ripples on a large, level site must not look like a climb.
    let scale = if judgement.is_finding() { 1 } else { site.bytes.max(1) };
    let mut label = label.into_iter();
    let mut name = Line::from(label.next().unwrap_or_default());
    name.extend(label.map(|caller| format!(" ← {caller}").dim()));
    [
        Line::styled(format!(" {verdict}"), tone),
        figure(facts::telling_rate(judgement).map(facts::rate)),
        figure(Some(format!("{}{}", if view.exact { "" } else { "~" }, facts::size(site.bytes)))),
        figure(Some(units::count(site.count))),
        figure((change != 0).then(|| facts::change(change as f64))),
        Line::styled(format!(" {}", sparkline(seconds, &judgement.series, scale)), tone),
        name,
    ]
}

/// The series at even steps of time, which its own points are not. The tallest bar stands for at least
/// `scale` bytes.
fn sparkline(seconds: &[f64], series: &[Option<i64>], scale: u64) -> String {
    // A full block would run into the row above.
    const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let known = || series.iter().flatten().map(|&value| value as f64);
    let (low, high) = (known().fold(0.0, f64::min), known().fold(scale as f64, f64::max));
    let end = seconds.last().copied().unwrap_or(0.0);
    let bar = |step: usize| {
        let time = end * (step as f64 / SPARK_WIDTH as f64);
        let point = seconds.partition_point(|&at| at <= time).checked_sub(1)?;
        let share = ((*series.get(point)?)? as f64 - low) / (high - low);
        BARS.get((share * 6.0).round() as usize).copied()
    };
    (1..=SPARK_WIDTH).map(|step| bar(step).unwrap_or(' ')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_follows_time_and_leaves_gaps() {
        let series = [Some(0), None, Some(400), Some(700)];
        assert_eq!(sparkline(&[0.0, 6.0, 9.0, 12.0], &series, 1), "▁▁▁▁▁   ▄▄▄▇");
        assert_eq!(sparkline(&[], &series, 1).trim(), "");
    }
}
