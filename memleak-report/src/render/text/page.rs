//! Text under construction, with or without colour.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::render::facts::{Fact, Tone};

pub const STRONG: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const LABEL_WIDTH: usize = 10;
const TAB_WIDTH: usize = 8;
/// In a narrower terminal, or one that says 0, lines are not broken.
const NARROWEST: usize = 50;

pub struct Page {
    text: String,
    colour: bool,
    columns: usize,
}

impl Page {
    pub fn new(colour: bool, columns: Option<usize>) -> Self {
        let columns = columns.filter(|&columns| columns >= NARROWEST).unwrap_or(usize::MAX);
        Self { text: String::new(), colour, columns }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn paint(&mut self, style: Style, text: &str) -> fmt::Result {
        let style = if self.colour { style } else { Style::new() };
        write!(self.text, "{style}{text}{style:#}")
    }

    /// Except on a terminal, a fact stays on one line however long it is, for the sake of grep.
    pub fn fact(&mut self, indent: &str, fact: &Fact) -> fmt::Result {
        let (label, text) = match fact.tone {
            Tone::Plain => (DIM, Style::new()),
            Tone::Alarm => (AnsiColor::Red.on_default().bold(), STRONG),
            Tone::Caution => (AnsiColor::Yellow.on_default(), Style::new()),
            Tone::Calm => (AnsiColor::Green.on_default(), Style::new()),
        };
        self.text += indent;
        self.paint(label, fact.label)?;
        if !fact.text.is_empty() {
            self.text += &" ".repeat(LABEL_WIDTH.saturating_sub(fact.label.len()).max(1));
            let margin = indent.replace('\t', &" ".repeat(TAB_WIDTH)).len() + LABEL_WIDTH;
            let lines = broken(&fact.text, self.columns - margin);
            self.paint(text, &lines.join(&format!("\n{indent}{:LABEL_WIDTH$}", "")))?;
        }
        writeln!(self.text)
    }
}

/// `text` in lines of at most `width` characters, save for words that are longer.
fn broken(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while let Some((end, last)) = text.char_indices().nth(width)
        && let Some(space) = text[..end + last.len_utf8()].rfind(' ').or_else(|| text.find(' '))
    {
        lines.push(&text[..space]);
        text = &text[space + 1..];
    }
    lines.push(text);
    lines
}

impl Write for Page {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_break_at_spaces() {
        assert_eq!(super::broken("ab é overlong c d", 4), ["ab é", "overlong", "c d"]);
    }
}
