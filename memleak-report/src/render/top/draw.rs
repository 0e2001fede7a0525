//! The screen's layout, and all of it but the table.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

use super::keys::KEYS;
use super::{Mode, Top};
use crate::render::facts::{self, Fact, Tone};
use crate::render::stack::{Stacks, stand_in};
use crate::units;

/// A line to be: its label, and text that may need wrapping.
type Entry = (Span<'static>, Span<'static>);

const LABEL_WIDTH: usize = 11;

pub fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new().dim(),
        Tone::Alarm => Style::new().red().bold(),
        Tone::Caution => Style::new().yellow(),
        Tone::Calm => Style::new().green(),
    }
}

impl Top {
    pub fn draw(&mut self, frame: &mut Frame) {
        let areas = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [title, body, footer] = Layout::vertical(areas).areas(frame.area());
        frame.render_widget(self.title(), title);
        frame.render_widget(self.footer(footer.width), footer);
        match self.mode {
            Mode::List | Mode::Filter => self.list(frame, body),
            Mode::Site(line) => {
                self.mode = Mode::Site(self.scrolled(frame, body, self.site(), line))
            }
            Mode::Info(line) => {
                self.mode = Mode::Info(self.scrolled(frame, body, self.info(), line))
            }
        }
    }

    fn title(&self) -> Line<'static> {
        let mut line = Line::from(" memleak ".green().bold());
        let Some((shown, _)) = self.view() else { return line };
        line.push_span(format!(" {} ", facts::target_name(&self.snapshot)).bold());
        line.push_span(format!(" {}  ", units::seconds(self.snapshot.window.seconds)).dim());
        for (kind, _) in self.snapshot.views() {
            let tab = format!(" {} ", kind.name());
            line.push_span(if kind == shown { tab.reversed() } else { tab.dim() });
        }
        let age = |seconds| units::seconds(self.snapshot.window.seconds - seconds);
        let states = [
            self.snapshot.target_exited().then(|| "exited".into()),
            self.paused.then(|| "paused".into()),
            self.baseline
                .as_ref()
                .map(|baseline| format!("baseline {} ago", age(baseline.seconds))),
            (!self.filter.is_empty()).then(|| format!("filter: {}", self.filter)),
        ];
        line.extend(states.into_iter().flatten().map(|state: String| format!("  {state}").cyan()));
        line
    }

    fn footer(&self, width: u16) -> Line<'static> {
        if let Some(message) = &self.message {
            return Line::from(format!(" {message}").cyan());
        }
        let keys: Vec<_> = match self.mode {
            Mode::Filter => return Line::from(format!(" Filter: {}▏", self.filter)),
            Mode::List => KEYS.iter().map(|&(key, reminder, _)| (key, reminder)).collect(),
            _ => vec![("q", "quit"), ("Esc", "back"), ("↑↓", "scroll")],
        };
        let mut line = Line::default();
        for (key, reminder) in keys {
            let pair = [format!(" {key}").bold(), format!(" {reminder} ").dim()];
            if line.width() + pair[0].width() + pair[1].width() <= usize::from(width) + 1 {
                line.extend(pair);
            }
        }
        line
    }

    fn summary(&self) -> Vec<Fact> {
        self.view().map_or_else(Vec::new, |(kind, view)| facts::summary(&self.snapshot, kind, view))
    }

    /// The summary, the table, and why the selected site got its verdict.
    fn list(&mut self, frame: &mut Frame, area: Rect) {
        // The title has the target, which comes first.
        let mut summary: Vec<_> = self.summary().into_iter().skip(1).collect();
        let room = usize::from(area.height / 3).max(2);
        if summary.len() > room {
            // What casts doubt on the figures must not be what is cut.
            summary.sort_by_key(|fact| (fact.tone == Tone::Plain, fact.label.is_empty()));
            let hidden = summary.drain(room - 1..).count();
            summary.push(Fact::new("", format!("{hidden} more lines under ?")));
        }
        let mut head = wrapped(summary.iter().map(entry), area.width);
        if head.len() > room {
            head = wrapped(summary.iter().map(entry), u16::MAX);
        }
        let why = self.site().into_iter().take(1);
        let heights =
            [Constraint::Length(head.len() as u16 + 1), Constraint::Fill(1), Constraint::Length(3)];
        let [top, table, bottom] = Layout::vertical(heights).areas(area);
        frame.render_widget(Paragraph::new(head), top);
        let rule = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
        frame.render_widget(Paragraph::new(wrapped(why, area.width)).block(rule), bottom);
        self.table(frame, table);
    }

    fn site(&self) -> Vec<Entry> {
        let Some(((kind, view), site)) = self.view().zip(self.selected()) else {
            return Vec::new();
        };
        let mut facts = facts::site_facts(self.snapshot.kind, view, site);
        facts.extend(self.baseline.as_ref().map(|baseline| {
            let change = facts::change(baseline.change(kind, site) as f64);
            Fact::new("change", format!("{change} since the baseline"))
        }));
        facts.push(Fact::new("site", site.id.to_string()));
        let mut entries: Vec<_> = facts.iter().map(entry).chain([Entry::default()]).collect();
        let stacks = Stacks::new(&self.snapshot);
        for index in stacks.telling(site) {
            entries.push((format!("{}  ", stacks.name(index)).bold(), stacks.place(index).dim()));
        }
        entries.extend(stand_in(site).map(|name| (name.yellow(), Span::default())));
        entries
    }

    fn info(&self) -> Vec<Entry> {
        let keys = KEYS.iter().map(|&(key, _, meaning)| (padded(key).bold(), meaning.into()));
        self.summary().iter().map(entry).chain([Entry::default()]).chain(keys).collect()
    }

    /// Draws from `line` on, or from as near as fills the area, and returns where that was.
    fn scrolled(
        &mut self,
        frame: &mut Frame,
        area: Rect,
        entries: Vec<Entry>,
        line: usize,
    ) -> usize {
        let mut lines = wrapped(entries.into_iter(), area.width);
        self.page = area.height.into();
        let line = line.min(lines.len().saturating_sub(self.page));
        frame.render_widget(Paragraph::new(lines.split_off(line)), area);
        line
    }
}

fn padded(label: &str) -> String {
    format!("{label:0$}", LABEL_WIDTH - 1)
}

fn entry(fact: &Fact) -> Entry {
    let text = if fact.tone == Tone::Alarm { Style::new().bold() } else { Style::new() };
    (Span::styled(padded(fact.label), style(fact.tone)), Span::styled(fact.text.clone(), text))
}

/// Breaks at spaces where it can, and indents what runs over past the labels.
fn wrapped(entries: impl Iterator<Item = Entry>, width: u16) -> Vec<Line<'static>> {
    let width = usize::from(width).max(2 * LABEL_WIDTH);
    let mut lines = Vec::new();
    for (label, text) in entries {
        let mut line = Line::from(" ");
        for span in [label, text] {
            for word in span.content.split_inclusive(' ') {
                let letters: Vec<char> = word.chars().collect();
                for piece in letters.chunks(width - LABEL_WIDTH) {
                    let piece = Span::styled(String::from_iter(piece), span.style);
                    if line.width() + piece.width() > width {
                        lines.push(std::mem::replace(&mut line, " ".repeat(LABEL_WIDTH).into()));
                    }
                    line.push_span(piece);
                }
            }
        }
        lines.push(line);
    }
    lines
}
