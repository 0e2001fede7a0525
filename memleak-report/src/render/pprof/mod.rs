//! A heap profile for pprof, before it is gzipped. The values of a diff are its changes.

mod schema;

use prost::Message;
use rustc_hash::FxHashMap;
use schema::{Function, Label, Line, Location, Mapping, Profile, Sample, Text, ValueType};

use super::stack::{NO_STACK, Stacks};
use super::{Weight, facts};
use crate::model::{Kind, Site, Snapshot, View, ViewKind};
use crate::units::printable;

/// In the order of Go's heap profiles, which some servers take for granted.
const SAMPLE_TYPES: [(Weight, &str, &str); 4] = [
    (Weight::AllocatedCount, "alloc_objects", "count"),
    (Weight::Allocated, "alloc_space", "bytes"),
    (Weight::Count, "inuse_objects", "count"),
    (Weight::Live, "inuse_space", "bytes"),
];

pub fn render(snapshot: &Snapshot, kind: ViewKind, view: &View, weight: Weight) -> Vec<u8> {
    let stacks = Stacks::new(snapshot);
    let mut builder = Builder::new(snapshot, &stacks);
    let diff = snapshot.kind == Kind::Diff;
    let types = || SAMPLE_TYPES.into_iter().filter(|(weight, ..)| weight.is_live() || !diff);
    for (of, name, unit) in types() {
        let sample_type = builder.value_type(name, unit);
        if of == weight {
            builder.profile.default_sample_type = sample_type.name;
        }
        builder.profile.sample_type.push(sample_type);
    }
    for site in &view.sites {
        let values = types().map(|(weight, ..)| match diff {
            true => weight.change(site).unwrap_or(0),
            false => weight.of(site).try_into().unwrap_or(i64::MAX),
        });
        builder.sample(site, values.collect());
    }
    for fact in facts::summary(snapshot, kind, view) {
        let comment = builder.text(&format!("{}: {}", fact.label, fact.text));
        builder.profile.comment.push(comment);
    }
    let period_type = Some(builder.value_type("space", "bytes"));
    let profile = Profile {
        period_type,
        period: 1,
        time_nanos: snapshot.window.start.as_nanosecond().try_into().unwrap_or(0),
        duration_nanos: (snapshot.window.seconds * 1e9) as i64,
        ..builder.profile
    };
    profile.encode_to_vec()
}

struct Builder<'a> {
    stacks: &'a Stacks<'a>,
    profile: Profile,
    texts: FxHashMap<String, Text>,
    /// By name and file.
    functions: FxHashMap<(Text, Text), u64>,
    /// By the frames at one address: a call, and the calls that were inlined into it.
    locations: FxHashMap<Vec<usize>, u64>,
    /// Each module's place among the mappings.
    mappings: Vec<usize>,
}

impl<'a> Builder<'a> {
    fn new(snapshot: &Snapshot, stacks: &'a Stacks<'a>) -> Self {
        let mut builder = Self {
            stacks,
            profile: Profile::default(),
            texts: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            mappings: vec![0; snapshot.modules.len()],
        };
        builder.text("");
        // pprof takes the first mapping for the program.
        let mut modules: Vec<_> = snapshot.modules.iter().enumerate().collect();
        modules.sort_by_key(|(_, module)| {
            module.path.contains(".so") || !module.path.starts_with('/')
        });
        for (place, (index, module)) in modules.into_iter().enumerate() {
            builder.mappings[index] = place;
            // Told that names are missing, pprof would look for them in this machine's files.
            let mapping = Mapping {
                id: place as u64 + 1,
                memory_limit: 0,
                filename: builder.text(&module.path),
                build_id: builder.text(module.build_id.as_deref().unwrap_or_default()),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            };
            builder.profile.mapping.push(mapping);
        }
        builder
    }

    fn text(&mut self, text: &str) -> Text {
        let table = &mut self.profile.string_table;
        *self.texts.entry(printable(text)).or_insert_with_key(|text| {
            table.push(text.clone());
            table.len() as Text - 1
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn sample(&mut self, site: &Site, value: Vec<i64>) {
        if value.iter().all(|&value| value == 0) {
            return;
        }
        let stacks = self.stacks;
        let stack = stacks.telling(site);
        // The frame that a call was inlined into may have been folded away.
        let calls = stack.chunk_by(|&inner, &outer| {
            let (inner, outer) = (stacks.frame(inner), stacks.frame(outer));
            inner.inlined && (inner.module, inner.offset) == (outer.module, outer.offset)
        });
        let mut location_id: Vec<_> = calls.map(|frames| self.location(frames)).collect();
        if location_id.is_empty() {
            location_id.push(self.location(&[]));
        }
        let verdict = facts::verdict_word(site.judgement.verdict);
        let label = vec![Label { key: self.text("verdict"), text: self.text(verdict) }];
        self.profile.sample.push(Sample { location_id, value, label });
    }

    fn location(&mut self, frames: &[usize]) -> u64 {
        if let Some(&id) = self.locations.get(frames) {
            return id;
        }
        let id = self.profile.location.len() as u64 + 1;
        let mut location = Location { id, ..Location::default() };
        for &index in frames {
            let frame = self.stacks.frame(index);
            let file = frame.file.as_deref().unwrap_or_default();
            let function_id = self.function(&self.stacks.name(index), file);
            location.line.push(Line { function_id, line: frame.line.unwrap_or(0).into() });
            location.address = frame.offset.0;
            // Addresses are the module's own, so each mapping starts at 0.
            if let Some(&place) = frame.module.and_then(|module| self.mappings.get(module)) {
                let mapping = &mut self.profile.mapping[place];
                mapping.memory_limit = mapping.memory_limit.max(frame.offset.0.saturating_add(1));
                location.mapping_id = mapping.id;
            }
        }
        if frames.is_empty() {
            location.line.push(Line { function_id: self.function(NO_STACK, ""), line: 0 });
        }
        self.profile.location.push(location);
        self.locations.insert(frames.to_vec(), id);
        id
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.text(name), self.text(file));
        let table = &mut self.profile.function;
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = table.len() as u64 + 1;
            table.push(Function { id, name, filename });
            id
        })
    }
}
