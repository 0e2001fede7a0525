//! What a reader must know before believing a report. The code that notices something hands on a
//! value of one of these types, and only here does it become a sentence.

mod census;
mod comparison;
mod files;
mod probes;
mod ps;
mod trace;

use std::fmt::Display;

pub use census::{CensusDiagnostic, UnsupportedRuntime};
pub use comparison::ComparisonDiagnostic;
pub use files::{FileDiagnostic, perf_map_advice};
pub use probes::{ProbeProblem, ProbeRefusal, Unseen};
pub use ps::PsDiagnostic;
pub use trace::{GapCause, Loss, TraceDiagnostic};

use super::Snapshot;

/// Displays as the sentence of a note.
pub trait Diagnostic: Display {}

impl Diagnostic for CensusDiagnostic {}
impl Diagnostic for ComparisonDiagnostic {}
impl Diagnostic for FileDiagnostic {}
impl Diagnostic for TraceDiagnostic {}

impl Snapshot {
    pub fn add_notes(&mut self, diagnostics: impl IntoIterator<Item = impl Diagnostic>) {
        for note in diagnostics.into_iter().map(|diagnostic| diagnostic.to_string()) {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}
