//! An interpreter's frames, from the names that the probes have copied.

use memleak_common::source::{Language, Name, Scope, SourceFrame, Width};
use memleak_report::model::{Frame, Runtime};

use super::names;

pub fn frame(source: &SourceFrame) -> Frame {
    let is_perl = source.language == Language::PERL;
    let function = match (source.scope, text(&source.package), text(&source.function)) {
        (Scope::MAIN_PROGRAM, ..) => Some("main program".into()),
        (Scope::EVAL, ..) => Some("(eval)".into()),
        (_, Some(package), Some(function)) => Some(format!("{package}::{function}")),
        (_, _, function) => function,
    };
    Frame {
        function,
        file: text(&source.file).or(is_perl.then(|| "(eval)".into())),
        line: Some(source.line).filter(|&line| line != 0),
        interpreter: Some(if is_perl { Runtime::Perl } else { Runtime::Python }),
        ..Frame::default()
    }
}

fn text(name: &Name) -> Option<String> {
    let bytes = name.bytes.get(..name.length.into()).filter(|bytes| !bytes.is_empty())?;
    let text = match str::from_utf8(bytes) {
        Ok(text) if name.width == Width::VARYING => text.to_owned(),
        _ => bytes.chunks(name.width.0.clamp(1, 4).into()).map(letter).collect(),
    };
    Some(names::shown(&if name.is_cut != 0 { format!("...{text}") } else { text }))
}

fn letter(bytes: &[u8]) -> char {
    let number = bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
    char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
}
