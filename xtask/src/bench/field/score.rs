//! The table of results.

use super::trial::Outcome;
use crate::bench::samples::{Samples, figure};
use crate::bench::table::Table;

pub fn print<'a>(title: &str, rows: impl Iterator<Item = (&'a str, Vec<&'a Outcome>)>) {
    let mut table = Table::new(
        title,
        &[
            "Row",
            "Right",
            "Missed",
            "Blamed",
            "Seconds",
            "Rate/true",
            "Stated %",
            "Measured %",
            "Own %",
            "Requests/s",
            "Resident/true",
        ],
    );
    let mut totals = [0; 3];
    for (name, outcomes) in rows {
        let count = |test: fn(&Outcome) -> bool| outcomes.iter().filter(|it| test(it)).count();
        let counts = [count(|it| it.is_right), count(|it| !it.is_right), count(|it| it.has_blamed)];
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        let cell = |figure: fn(&Outcome) -> f64| summary(outcomes.iter().map(|it| figure(it)));
        table.row(&[
            &name,
            &counts[0],
            &counts[1],
            &counts[2],
            &cell(|it| it.seconds_to_verdict),
            &cell(|it| it.stated_over_true),
            &cell(|it| percent(it.stated_cost)),
            &cell(|it| percent(it.measured_cost)),
            &cell(|it| percent(it.own_cost)),
            &cell(|it| it.requests_per_second),
            &cell(|it| it.resident_over_true),
        ]);
    }
    table.print();
    let [right, missed, blamed] = totals;
    println!(
        "\n{right} right and {missed} missed; {blamed} falsely blamed something in some report.\n\n\
         Right means that the leak was found, or that a healthy program was never called growing. \
         Costs are in % of a core: as stated, as measured in the target against an untraced twin, \
         and memleak's own. The last column checks the truth against the twin's resident memory."
    );
}

fn percent(share: f64) -> f64 {
    (1e4 * share).round() / 100.0
}

fn summary(figures: impl Iterator<Item = f64>) -> String {
    match figures.filter(|figure| figure.is_finite()).collect::<Vec<_>>()[..] {
        [] => String::new(),
        [only] => figure(only),
        ref several => {
            let mut samples = Samples::default();
            several.iter().for_each(|&figure| samples.push(figure));
            samples.to_string()
        }
    }
}
