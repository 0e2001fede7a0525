//! Sizes, durations and numbers, as people type them and as reports show them.

use std::time::Duration;

/// Splits "1.5 MiB" into its number and its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end =
        text.find(|c: char| !(c.is_ascii_digit() || c == '.' || c == '_')).unwrap_or(text.len());
    Some((text[..end].replace('_', "").parse().ok()?, text[end..].trim_start()))
}

/// K, M, G and KiB are binary; KB and MB are decimal.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        let unit = unit.to_ascii_lowercase();
        if unit.is_empty() || unit == "b" {
            return (number.fract() == 0.0).then_some(number);
        }
        let power = 1 + "kmgt".find(unit.chars().next()?)? as i32;
        match &unit[1..] {
            "" | "i" | "ib" => Some(number * 1024f64.powi(power)),
            "b" => Some(number * 1000f64.powi(power)),
            _ => None,
        }
    });
    bytes
        .filter(|&bytes| bytes < 2f64.powi(63))
        .map(|bytes| bytes.round() as u64)
        .ok_or_else(|| "expected a size, such as 4096, 64K, 1.5MiB or 10MB".into())
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    duration(text, 1.0)
}

/// A bare number is milliseconds.
pub fn parse_milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, 1e-3)
}

/// As [`parse_duration`], for a period or a length that cannot be zero.
pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("expected a duration above zero, such as 5, 0.5 or 10m".into()),
        duration => Ok(duration),
    }
}

fn duration(text: &str, bare_unit: f64) -> Result<Duration, String> {
    /// A century: beyond any use, and safe to add to a clock.
    const LONGEST: f64 = 100.0 * 365.0 * 86_400.0;
    let seconds = quantity(text).and_then(|(number, unit)| {
        Some(
            number
                * match unit {
                    "" => bare_unit,
                    "ms" => 1e-3,
                    "s" | "sec" => 1.0,
                    "m" | "min" => 60.0,
                    "h" => 3600.0,
                    "d" => 86_400.0,
                    "w" => 7.0 * 86_400.0,
                    _ => return None,
                },
        )
    });
    seconds
        .filter(|&seconds| seconds <= LONGEST)
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "expected a duration, such as 90, 0.5, 250ms, 10m, 2h or 30d".into())
}

/// "512 B", "1.5 KiB", "-20.0 MiB".
pub fn bytes(bytes: f64) -> String {
    let mut value = bytes;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if value.abs() < 1023.5 {
            let digits = usize::from(unit != "B" && value.abs() < 99.95);
            // Adding zero turns a negative zero into a plain one.
            let value = if digits == 0 { value.round() + 0.0 } else { value };
            return format!("{value:.digits$} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} TiB")
}

/// "1,508".
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// "250 ms", "4.5 s", "12 min", "3.2 h", "5.0 days".
pub fn seconds(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1.0 => return format!("{:.0} ms", seconds * 1e3),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    let digits = usize::from(value < 9.95);
    format!("{value:.digits$} {unit}")
}

/// "100%", "2.5%", "0.04%".
pub fn percent(share: f64) -> String {
    let percent = share * 100.0;
    match percent {
        0.0 => "0%".into(),
        ..0.01 => "under 0.01%".into(),
        ..0.995 => format!("{percent:.2}%"),
        99.5..100.0 => "over 99%".into(),
        ..9.95 => format!("{}%", (percent * 10.0).round() / 10.0),
        _ => format!("{percent:.0}%"),
    }
}

/// Text from the target, with whatever could steer a terminal or reorder a line shown as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_unless_they_end_in_a_plain_b() {
        for (text, size) in
            [("0", 0), ("64k", 65_536), ("1.5 MiB", 3 << 19), ("10MB", 10_000_000), ("7B", 7)]
        {
            assert_eq!(parse_size(text), Ok(size), "{text}");
        }
        for text in ["", "-1", "1.5", "1,5M", "K", "3X", "1é", "99999999T", "nan"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_takes_the_flags_unit() {
        assert_eq!(parse_duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_duration("10m"), Ok(Duration::from_secs(600)));
        assert_eq!(parse_milliseconds("500"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_milliseconds("2s"), Ok(Duration::from_secs(2)));
        for text in ["", "-1", "5x", "1M", "inf", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_positive_duration("0").is_err());
    }

    #[test]
    fn figures_read_at_a_glance() {
        assert_eq!(
            [512.0, 1536.0, -20.0 * 1048576.0, -0.2].map(bytes),
            ["512 B", "1.5 KiB", "-20.0 MiB", "0 B"]
        );
        assert_eq!([0, 999, 1508, 1_000_000].map(count), ["0", "999", "1,508", "1,000,000"]);
        assert_eq!(
            [0.25, 4.5, 720.0, 432_000.0].map(seconds),
            ["250 ms", "4.5 s", "12 min", "5.0 days"]
        );
    }

    #[test]
    fn names_cannot_steer_a_terminal() {
        assert_eq!(printable("größe\x1b[2J\n\u{9b}\u{202e}"), r"größe\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
