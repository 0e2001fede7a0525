//! The doctor's page: graded findings, each with its fix.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use memleak_report::units::printable;

#[derive(Default)]
pub struct Sheet {
    text: String,
    first_failure: Option<String>,
}

impl Sheet {
    pub fn heading(&mut self, title: impl Display) {
        let (gap, bold) = (if self.text.is_empty() { "" } else { "\n" }, Style::new().bold());
        self.text += &format!("{gap}{bold}{}{bold:#}\n", printable(&title.to_string()));
    }

    pub fn ok(&mut self, finding: impl Display) {
        self.line(AnsiColor::Green, "ok", finding);
    }

    /// A fact that is no assurance.
    pub fn info(&mut self, finding: impl Display) {
        self.line(AnsiColor::Blue, "info", finding);
    }

    /// Tracing works, but shows less than it could.
    pub fn warn(&mut self, finding: impl Display, fix: impl Display) {
        self.line(AnsiColor::Yellow, "warn", finding);
        self.detail(format_args!("fix: {fix}"));
    }

    /// Tracing does not work. `problem` includes its fix.
    pub fn fail(&mut self, problem: impl Display) {
        self.line(AnsiColor::Red, "FAIL", &problem);
        self.first_failure.get_or_insert_with(|| problem.to_string());
    }

    /// A line that belongs to the finding above it.
    pub fn detail(&mut self, text: impl Display) {
        self.text += &format!("          {}\n", printable(&text.to_string()));
    }

    /// Rows under the finding above, with their columns aligned.
    pub fn table<const N: usize>(&mut self, rows: &[[String; N]]) {
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        for row in rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.detail(cells.collect::<String>().trim_end());
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn first_failure(&self) -> Option<&str> {
        self.first_failure.as_deref()
    }

    fn line(&mut self, colour: AnsiColor, grade: &str, finding: impl Display) {
        let style = colour.on_default();
        self.text += &format!("  {style}{grade:4}{style:#}  {}\n", printable(&finding.to_string()));
    }
}
