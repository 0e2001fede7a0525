//! Gives saved frames their functions, lines and inlined calls.

use std::collections::BTreeMap;

use memleak_report::model::{Frame, Snapshot, ViewKind};
use rustc_hash::FxHashMap;

use super::Namer;
use crate::symbols::Detail;
use crate::symbols::lookup::Call;

pub fn name(snapshot: &mut Snapshot, namer: &mut Namer) {
    // A frame that has a file, or calls inlined into it, was named from debug information already.
    let mut by_offset = BTreeMap::<_, Vec<&Frame>>::new();
    for frame in &snapshot.frames {
        if let Some(module) = frame.module {
            by_offset.entry((module, frame.offset.0)).or_default().push(frame);
        }
    }
    by_offset.retain(|_, frames| frames.iter().all(|it| it.file.is_none() && !it.inlined));
    let wanted: Vec<_> = by_offset.iter().collect();

    let mut found = FxHashMap::<_, Vec<Call>>::default();
    for of_module in wanted.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let keys = of_module.iter().map(|&(&key, _)| key);
        let offsets: Vec<_> = keys.clone().map(|(_, offset)| offset).collect();
        let is_needed = of_module.iter().any(|(_, frames)| frames[0].function.is_none());
        let module = &snapshot.modules[of_module[0].0.0];
        let places = namer.look_up(module, &offsets, Detail::Lines, is_needed);
        let named = keys.zip(places).filter(|(_, place)| place.symbol().is_some());
        found.extend(named.map(|(key, place)| (key, place.calls)));
    }

    let mut new_places = Vec::new();
    for frame in std::mem::take(&mut snapshot.frames) {
        let first = snapshot.frames.len();
        match frame.module.and_then(|module| found.get(&(module, frame.offset.0))) {
            Some(calls) => {
                snapshot.frames.extend(calls.iter().enumerate().map(|(depth, call)| Frame {
                    function: call.function.clone(),
                    file: call.file.clone(),
                    line: call.line,
                    inlined: depth + 1 < calls.len(),
                    ..frame.clone()
                }))
            }
            None => snapshot.frames.push(frame),
        }
        new_places.push(first..snapshot.frames.len());
    }
    for kind in ViewKind::ALL {
        for site in snapshot.view_mut(kind).iter_mut().flat_map(|view| &mut view.sites) {
            site.stack = site.stack.iter().flat_map(|&old| new_places[old].clone()).collect();
        }
    }
}
