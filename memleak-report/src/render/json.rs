//! The snapshot itself, on one line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::model::Snapshot;

pub fn render(snapshot: &Snapshot) -> serde_json::Result<Vec<u8>> {
    let mut line = inert(snapshot)?;
    line.push(b'\n');
    Ok(line)
}

/// JSON that can be shown on a terminal as it is.
pub fn inert(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut json, Inert))?;
    Ok(json)
}

/// JSON escapes only the control characters of ASCII. Terminals obey others as well.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut done = 0;
        for (at, found) in text.char_indices().filter(|&(_, c)| steers(c)) {
            write!(out, "{}\\u{:04x}", &text[done..at], found as u32)?;
            done = at + found.len_utf8();
        }
        out.write_all(&text.as_bytes()[done..])
    }
}

fn steers(c: char) -> bool {
    c.is_control() || ('\u{2028}'..='\u{202e}').contains(&c)
}
