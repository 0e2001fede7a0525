//! Snapshots come from files, and their strings from the target.

use clap::ValueEnum;
use ratatui::crossterm::event::KeyCode;
use serde_json::{Value, json};

use super::top::screen;
use super::{Format, Kind, Options, SERVICE, Snapshot, Sort, Weight};
use crate::render::top::Top;

const HOSTILE: &str = "</script><!--<img src=x>]]>\"\\\x1b[2J\u{9b}\u{202e}\u{ffff}\r\0; 5";

/// Replaces figures and free text at random, and leaves the indices valid.
fn distort(value: &mut Value, key: &str, random: &mut fastrand::Rng) {
    let text = ["function", "file", "path", "name", "host", "evidence", "notes", "held_by", "text"];
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, value)| distort(value, key, random))
        }
        Value::Array(items) if key == "frames" || key == "modules" || random.u8(..8) > 0 => {
            items.iter_mut().for_each(|item| distort(item, key, random));
        }
        Value::Array(items) => drop(items.pop()),
        _ if random.bool() || ["stack", "module", "version", "pid", "line"].contains(&key) => {}
        Value::String(_) if text.contains(&key) => {
            *value = json!([HOSTILE, "", " "][random.usize(..3)])
        }
        Value::Number(number) if number.is_f64() => {
            *value = json!([0.0, -1.0, 1e-300, f64::MAX, f64::MIN][random.usize(..5)]);
        }
        Value::Number(_) if ["delta_bytes", "net_bytes", "series"].contains(&key) => {
            *value = json!([i64::MIN, -1, i64::MAX][random.usize(..3)]);
        }
        Value::Number(_) => *value = json!([0, 1, 1 << 63, u64::MAX][random.usize(..4)]),
        _ => {}
    }
}

fn odd_snapshot(random: &mut fastrand::Rng) -> Snapshot {
    let mut value: Value = serde_json::from_str(SERVICE).unwrap();
    distort(&mut value, "", random);
    let kind = [Kind::Snapshot, Kind::Diff, Kind::Trend][random.usize(..3)];
    Snapshot { kind, ..serde_json::from_value(value).unwrap() }
}

#[track_caller]
fn assert_inert(output: &str, case: &str) {
    let steers = |c: char| (c.is_control() && c != '\n' && c != '\t') || c == '\u{202e}';
    assert!(!output.contains(steers), "{case}: {output}");
}

#[test]
fn every_format_survives_and_keeps_text_as_text() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let snapshot = if seed == 0 { Snapshot::default() } else { odd_snapshot(&mut random) };
        let weights = Weight::value_variants().iter().copied();
        let weights = weights.filter(|weight| weight.is_live() || snapshot.kind != Kind::Diff);
        let options = Options {
            weight: random.choice(Vec::from_iter(weights)).unwrap(),
            sort: random.choice([None, Some(Sort::Growth)]).unwrap(),
            top: random.choice([None, Some(1), Some(usize::MAX)]).unwrap(),
            sizes: true,
            ..Options::default()
        };
        for &format in Format::value_variants() {
            let case = format!("seed {seed}, {format:?}");
            let output = crate::render::render(&snapshot, format, &options).expect(&case);
            if format != Format::Pprof {
                let output = String::from_utf8(output).expect(&case);
                assert_inert(&output, &case);
                let markup = matches!(format, Format::Html | Format::Flamegraph);
                assert!(!(markup && output.contains("<img")), "{case}");
                assert!(!(format == Format::Flamegraph && output.contains('\u{ffff}')), "{case}");
            }
        }
    }
}

#[test]
fn top_survives_any_keys_in_a_terminal_of_any_size() {
    let letters = "?/sbvpjkGé".chars().map(KeyCode::Char);
    let keys = [KeyCode::Enter, KeyCode::Esc, KeyCode::PageDown, KeyCode::Backspace];
    let keys: Vec<_> = letters.chain(keys).collect();
    for seed in 0..15 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut top = Top::default();
        for _ in 0..30 {
            if random.u8(..5) == 0 {
                top.show(odd_snapshot(&mut random).into());
            }
            top.press(keys[random.usize(..keys.len())].into());
            let size = (random.u16(..120), random.u16(..30));
            assert_inert(&screen(&mut top, size), &format!("seed {seed}"));
        }
    }
}
