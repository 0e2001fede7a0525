//! Names for a snapshot that was saved without them.

mod frames;
mod holders;

use std::collections::HashMap;

use memleak_report::model::{FileDiagnostic, Module, Snapshot};
use memleak_report::names::is_runtime_library;

use super::debug_files::{DebugFiles, Detail};
use super::lookup::Place;
use super::sources::DebugSources;
use super::{names, sandbox};

/// Looks for each build's debug file once, however many snapshots have it.
pub struct Namer<'a> {
    sources: &'a DebugSources,
    files: HashMap<Vec<u8>, Option<DebugFiles>>,
    diagnostics: Vec<FileDiagnostic>,
}

impl<'a> Namer<'a> {
    pub fn new(sources: &'a DebugSources) -> Self {
        Self { sources, files: HashMap::new(), diagnostics: Vec::new() }
    }

    /// Names the frames and the holders that it can. Sites keep their `id` and `key`.
    pub fn name(&mut self, snapshot: &mut Snapshot) {
        snapshot.for_each_part(|part| {
            frames::name(part, self);
            holders::name(part, self);
        });
        // That note says to trace again, and what is still missing has a note of its own.
        snapshot.notes.retain(|note| !note.contains(FileDiagnostic::STRIPPED));
        snapshot.add_notes(self.diagnostics.drain(..));
    }

    /// A place for each offset, or none at all. `is_needed` says that some have no name otherwise.
    fn look_up(
        &mut self,
        module: &Module,
        offsets: &[u64],
        wanted: Detail,
        is_needed: bool,
    ) -> Vec<Place> {
        let files = module.build_id.as_deref().and_then(unhex).and_then(|build_id| {
            let find = |build_id: &Vec<u8>| {
                Some(DebugFiles::of_debug_file(self.sources.find(build_id)?, self.sources))
            };
            self.files.entry(build_id).or_insert_with_key(find).as_ref()
        });
        let path = module.path.clone();
        let Some(files) = files else {
            let is_programs = path.rsplit_once('/').is_some_and(|(_, it)| !is_runtime_library(it));
            let missing = FileDiagnostic::NoDebugFile { path, build_id: module.build_id.clone() };
            self.diagnostics.extend((is_needed && is_programs).then_some(missing));
            return Vec::new();
        };
        let reason = |error: anyhow::Error| names::shown(&format!("{error:#}"));
        if wanted.min(files.detail()) == Detail::Lines {
            match sandbox::in_files(files, true, offsets) {
                Ok(places) => return places,
                Err(error) => self.diagnostics.push(FileDiagnostic::BadDebugInformation {
                    path: path.clone(),
                    reason: reason(error),
                }),
            }
        }
        sandbox::in_files(files, false, offsets).unwrap_or_else(|error| {
            self.diagnostics.push(FileDiagnostic::BadSymbols { path, reason: reason(error) });
            Vec::new()
        })
    }
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len().max(1)).step_by(2).map(byte).collect()
}
