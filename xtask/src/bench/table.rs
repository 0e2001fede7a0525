//! A benchmark's results as Markdown, and the targets that they are held against.

use std::fmt::Display;

use super::samples::figure;

pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, columns: &[&str]) -> Self {
        let header = columns.iter().map(|&column| column.to_owned()).collect();
        Self { title: title.to_owned(), rows: vec![header] }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        assert_eq!(cells.len(), self.rows[0].len(), "a cell for each column");
        self.rows.push(cells.iter().map(ToString::to_string).collect());
    }

    pub fn print(&self) {
        println!("\n### {}\n", self.title);
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width.max(1))).collect();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| format!(" {cell:width$} |"));
            println!("|{}", cells.collect::<String>());
        }
    }
}

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

impl Goal {
    /// A cell that says whether `value` is good enough: `at most 3: met`.
    pub fn judge(self, value: f64) -> String {
        let (words, limit, met) = match self {
            Self::AtMost(limit) => ("at most", limit, value <= limit),
            Self::AtLeast(limit) => ("at least", limit, value >= limit),
        };
        format!("{words} {limit}: {}", if met { "met" } else { "**missed**" })
    }

    /// The same after the value itself: `2.41 (at most 3: met)`.
    pub fn show(self, value: f64) -> String {
        format!("{} ({})", figure(value), self.judge(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_met_only_by_a_number_on_its_side() {
        assert_eq!(Goal::AtMost(3.0).show(2.414), "2.41 (at most 3: met)");
        assert_eq!(Goal::AtLeast(3.5).judge(3.49), "at least 3.5: **missed**");
        assert_eq!(Goal::AtMost(1.0).judge(f64::NAN), "at most 1: **missed**");
    }
}
