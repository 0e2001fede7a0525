//! Finds the stripped files that leave frames without names.

use std::cmp::Reverse;

use memleak_report::model::{FileDiagnostic, Module};
use memleak_report::names::is_runtime_library;

use super::Named;

/// About the stripped file with the most nameless frames.
pub fn diagnostic(named: &Named, is_stripped: impl Fn(&Module) -> bool) -> Option<FileDiagnostic> {
    let mut nameless = vec![0; named.modules.len()];
    for frame in named.frames.iter().filter(|frame| frame.function.is_none()) {
        frame.module.into_iter().for_each(|module| nameless[module] += 1);
    }
    let mut modules: Vec<_> = named.modules.iter().zip(nameless).collect();
    modules.retain(|&(module, frames)| {
        let is_programs =
            module.path.rsplit_once('/').is_some_and(|(_, name)| !is_runtime_library(name));
        frames > 0 && is_programs && is_stripped(module)
    });
    modules.sort_by_key(|&(module, frames)| (Reverse(frames), &module.path));
    let ((module, _), others) = modules.split_first()?;

    Some(FileDiagnostic::Stripped {
        path: module.path.clone(),
        build_id: module.build_id.clone(),
        others: others.iter().map(|(other, _)| other.path.clone()).collect(),
    })
}
