//! Keeps text from being read as SVG or HTML.

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Without the two characters that are printable to us, yet make an XML parser give up.
pub fn legal(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") }
}
