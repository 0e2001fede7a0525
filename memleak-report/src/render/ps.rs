//! The output of `memleak ps`.

use std::fmt::{self, Write};

use anstyle::Style;
use jiff::tz::TimeZone;

use super::Options;
use super::facts::{Fact, Tone, change, counted, rate, size, time_left};
use super::text::page::{DIM, Page, STRONG};
use crate::model::TargetVerdict;
use crate::model::ps::{Figures, Ranking, Service, WatchedProcess};
use crate::units::{self, printable};

const DEFAULT_TOP: usize = 10;
/// A service's further processes are only counted, unless they are growing.
const MAX_WORKERS: usize = 8;
const MAX_NAME: usize = 32;
const HEADINGS: Row = ["PID", "NAME", "MEMORY", "GAINED", "VERDICT", "RATE", "TO LIMIT", "RUNS IN"];
const IS_NUMBER: [bool; 8] = [true, false, true, true, false, true, true, false];

type Row<T = &'static str> = [T; 8];

pub fn json(ranking: &Ranking) -> serde_json::Result<Vec<u8>> {
    Ok([super::json::inert(ranking)?, b"\n".into()].concat())
}

pub fn text(ranking: &Ranking, options: &Options) -> Result<String, fmt::Error> {
    let mut page = Page::new(options.colour, options.columns);
    let time = ranking.window.end().to_zoned_datetime(TimeZone::system());
    let header = format!(
        "[{}] Watched {} on {} for {}:",
        time.strftime("%H:%M:%S"),
        processes(ranking.processes.len()),
        printable(&ranking.host),
        units::seconds(ranking.window.seconds)
    );
    page.paint(STRONG, &header)?;
    writeln!(page)?;

    let growing = ranking.services.iter().filter(|it| it.figures.is_growing()).count();
    let top = options.top.unwrap_or(DEFAULT_TOP.max(growing));
    let hidden = ranking.services.len().saturating_sub(top) as u64;
    let mut facts = answer(ranking, growing);
    facts.extend(ranking.notes.iter().map(|note| Fact::new("Note", note).toned(Tone::Caution)));
    let more = format!("{} (-T)", counted(hidden, "more service"));
    facts.extend((hidden > 0).then(|| Fact::new("Hidden", more)));
    facts.iter().try_for_each(|fact| page.fact("  ", fact))?;

    let mut rows = vec![(DIM, HEADINGS.map(String::from))];
    rows.extend(
        ranking.groups().take(top).flat_map(|(service, members)| rows_of(service, members)),
    );
    if rows.len() > 1 {
        writeln!(page)?;
        write_table(&mut page, &rows)?;
    }
    Ok(page.into_text())
}

fn processes(count: usize) -> String {
    format!("{} process{}", units::count(count as u64), if count == 1 { "" } else { "es" })
}

/// The verdict, and what to run next.
fn answer(ranking: &Ranking, growing: usize) -> Vec<Fact> {
    let Some(first) = ranking.services.first() else { return Vec::new() };
    let (name, figures) = (&first.name, &first.figures);
    let longer = (ranking.window.seconds / 6.0).ceil().max(1.0);
    let watch_longer = format!("memleak ps {longer}m");
    let (tone, verdict, next) = if figures.is_growing() {
        let (pace, a_day) = (figures.bytes_per_second, figures.bytes_per_second * 86_400.0);
        let mut text =
            format!("{name} is growing at {} ({} a day)", rate(pace), units::bytes(a_day));
        text.extend(figures.seconds_to_limit.map(|it| format!("; {} to its limit", time_left(it))));
        let others = counted(growing as u64 - 1, "slower service");
        text.extend((growing > 1).then(|| format!("; {others} below")));
        (Tone::Alarm, text, first.next.clone())
    } else if let Some(Service { name, figures, next, .. }) =
        ranking.services.iter().find(|it| it.figures.verdict == TargetVerdict::Undecided)
    {
        let text = format!("nothing is shown to be growing; for {name}, {}", figures.evidence);
        (Tone::Caution, text, format!("{watch_longer}, or {next}"))
    } else {
        let limits = ranking.services.iter().filter_map(|it| it.figures.smallest_leak_per_second);
        let smallest = units::bytes(limits.fold(0.0, f64::max));
        let text = format!(
            "every process's memory is level; growth slower than {smallest}/s, or a leak that \
             fills free space in a heap, would not show"
        );
        (Tone::Calm, text, format!("{watch_longer}, or to look into the largest, {}", first.next))
    };
    vec![Fact::new("Verdict", verdict).toned(tone), Fact::new("Next", next)]
}

/// A service's row; and if it has several processes and is not clear, theirs.
fn rows_of(service: &Service, members: &[WatchedProcess]) -> Vec<(Style, Row<String>)> {
    let place = match (&service.container, &service.unit) {
        (Some(container), _) => format!("container {container}"),
        (None, unit) => unit.clone().unwrap_or_default(),
    };
    let name = |name: &str| printable(name).chars().take(MAX_NAME).collect::<String>();
    if let [only] = members {
        return vec![row(only.pid.to_string(), name(&only.name), &only.figures, &place)];
    }
    let title = format!("{} ({})", name(&service.name), processes(members.len()));
    let mut rows = vec![row("-".into(), title, &service.figures, &place)];
    if service.figures.verdict != TargetVerdict::Clear {
        let shown = MAX_WORKERS.max(members.iter().filter(|it| it.figures.is_growing()).count());
        rows.extend(members.iter().take(shown).map(|process| {
            row(process.pid.to_string(), format!("  {}", name(&process.name)), &process.figures, "")
        }));
        if let Some(more @ 1..) = members.len().checked_sub(shown) {
            let mut cells = Row::<String>::default();
            cells[1] = format!("  and {} more", units::count(more as u64));
            rows.push((DIM, cells));
        }
    }
    rows
}

fn row(pid: String, name: String, figures: &Figures, place: &str) -> (Style, Row<String>) {
    let cells = [
        pid,
        name,
        size(figures.bytes),
        change(figures.gained_bytes as f64),
        figures.verdict.name().into(),
        if figures.is_growing() { rate(figures.bytes_per_second) } else { "-".into() },
        figures.seconds_to_limit.map_or("-".into(), time_left),
        printable(place),
    ];
    (if figures.is_growing() { STRONG } else { Style::new() }, cells)
}

fn write_table(page: &mut Page, rows: &[(Style, Row<String>)]) -> fmt::Result {
    let widths: Row<usize> = std::array::from_fn(|column| {
        rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0)
    });
    for (style, cells) in rows {
        let mut line = String::new();
        for ((cell, width), is_number) in cells.iter().zip(widths).zip(IS_NUMBER) {
            if is_number {
                write!(line, "  {cell:>width$}")
            } else {
                write!(line, "  {cell:width$}")
            }?;
        }
        page.paint(*style, line.trim_end())?;
        writeln!(page)?;
    }
    Ok(())
}
