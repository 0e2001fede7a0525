//! Text under construction, with or without colour.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::render::facts::{Fact, Tone};

pub const STRONG: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const LABEL_WIDTH: usize = 10;

pub struct Page {
    text: String,
    colour: bool,
}

impl Page {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn paint(&mut self, style: Style, text: &str) -> fmt::Result {
        let style = if self.colour { style } else { Style::new() };
        write!(self.text, "{style}{text}{style:#}")
    }

    /// A fact stays on one line however long it is, for the sake of grep.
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
            self.paint(text, &fact.text)?;
        }
        writeln!(self.text)
    }
}

impl Write for Page {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.write_str(text)
    }
}
