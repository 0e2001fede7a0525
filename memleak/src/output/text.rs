//! Decodes the text of the files that users give.

use std::io::{self, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Appends `input` to `text`: UTF-16, which PowerShell's `>` writes, as UTF-8, and all else as it is.
pub fn decode(mut input: impl Read, text: &mut Vec<u8>) -> io::Result<usize> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    // Without a byte order mark, UTF-16 shows in the zero bytes of its first ASCII characters.
    let unmarked = match start[..] {
        [1..=0x7f, 0, 1..=0x7f, 0] => Some(UTF_16LE),
        [0, 1..=0x7f, 0, 1..=0x7f] => Some(UTF_16BE),
        _ => None,
    };
    DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(start.chain(input))
        .read_to_end(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn utf_8_and_utf_16_give_the_same_text_with_or_without_a_mark() {
        let expected = "{\"name\":\"caf\u{e9} \u{1f980}\"}\r\n";
        for text in [expected.to_owned(), format!("\u{feff}{expected}")] {
            let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
                .map(|bytes| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>());
            for input in [little, big, text.into_bytes()] {
                let mut decoded = Vec::new();
                super::decode(&input[..], &mut decoded).unwrap();
                assert_eq!(decoded, expected.as_bytes(), "{input:x?}");
            }
        }
    }
}
