//! Reads strings, tuples and dictionaries.

use super::interpreter::BuiltinTypes;
use super::layout::*;
use crate::memory::WORD;
use crate::runtime::reader::{MAX_NAME, Reader, printable};

/// No more entries of a module, a class or a tuple of names are read.
const MAX_NAMES: u64 = 20_000;

pub struct Values<'a> {
    pub reader: Reader<'a>,
    pub layout: Layout,
    pub types: BuiltinTypes,
}

/// Where a dictionary's entries are. A deleted entry has no value.
#[derive(Clone, Copy)]
pub struct Table {
    pub count: u64,
    first_key: u64,
    stride: u64,
    /// Instances of a class share their keys, and each has an array of values.
    pub split_values: Option<u64>,
}

impl Values<'_> {
    pub fn is(&mut self, object: u64, r#type: u64) -> bool {
        self.reader.word(object + OB_TYPE) == r#type
    }

    /// A short string without control characters.
    pub fn name(&mut self, object: u64) -> Option<String> {
        const COMPACT: u32 = 1 << 5;
        const ASCII: u32 = 1 << 6;
        self.is(object, self.types.str).then_some(())?;
        let (length, state) = (self.reader.word(object + OB_SIZE), self.state(object));
        let width = u64::from(state >> 2 & 7);
        (state & COMPACT != 0 && length <= MAX_NAME && matches!(width, 1 | 2 | 4)).then_some(())?;
        let Layout { ascii_text, compact_text, .. } = self.layout;
        let text = object + if state & ASCII != 0 { ascii_text } else { compact_text };
        let letters = (0..length).map(|index| {
            char::from_u32(self.reader.u32(text + index * width) & u32::MAX >> (32 - 8 * width))
        });
        printable(letters.collect::<Option<_>>()?)
    }

    fn state(&mut self, string: u64) -> u32 {
        self.reader.u32(string + STR_STATE)
    }

    pub fn name_at(&mut self, field: u64) -> Option<String> {
        let object = self.reader.pointer(field);
        self.name(object)
    }

    /// The items of the tuple that `field` points to.
    pub fn tuple_at(&mut self, field: u64) -> Vec<u64> {
        let tuple = self.reader.pointer(field);
        let is_tuple = self.is(tuple, self.types.tuple);
        let count = if is_tuple { self.reader.word(tuple + OB_SIZE).min(MAX_NAMES) } else { 0 };
        let items = tuple + self.layout.tuple_items;
        (0..count).map(|index| self.reader.pointer(items + index * WORD)).collect()
    }

    pub fn table(&mut self, dict: u64) -> Table {
        let reader = &mut self.reader;
        let (keys, values) = (reader.pointer(dict + DICT_KEYS), reader.pointer(dict + DICT_VALUES));
        // A header, the hash table's indices, and then entries: a hash or none, a key and a value.
        let (count, entries, stride) = if self.layout.minor >= 11 {
            let [_, log2_index_bytes, kind, ..] = reader.word(keys + 8).to_le_bytes();
            let entries = keys + 32 + (1 << log2_index_bytes.min(40));
            (reader.word(keys + KEYS_COUNT), entries, if kind == 0 { 24 } else { 16 })
        } else {
            let slots = reader.word(keys + 8).min(u32::MAX.into());
            let width = [0xff, 0xffff].iter().filter(|&&limit| slots > limit).count();
            (reader.word(keys + 32), keys + 40 + (slots << width), 24)
        };
        Table {
            count: reader.checked_length(entries, count),
            first_key: entries + stride - 2 * WORD,
            stride,
            split_values: (values != 0).then_some(values + self.layout.split_values),
        }
    }

    /// The key and the value.
    #[inline]
    pub fn entry(&mut self, table: &Table, index: u64) -> (u64, u64) {
        let key = table.first_key + index * table.stride;
        let value = table.split_values.map_or(key + WORD, |values| values + index * WORD);
        (self.reader.pointer(key), self.reader.pointer(value))
    }

    /// The entries whose keys are names, in order. Nothing if `dict` is no dictionary.
    pub fn attributes(&mut self, dict: u64) -> impl Iterator<Item = (String, u64)> {
        let table = self.is(dict, self.types.dict).then(|| self.table(dict));
        let indices = 0..table.map_or(0, |table| table.count.min(MAX_NAMES));
        indices
            .map_while(move |index| {
                let (key, value) = self.entry(&table?, index);
                let entry = self.name(key).filter(|_| value != 0).map(|name| (name, value));
                (!self.reader.is_exhausted()).then_some(entry)
            })
            .flatten()
    }

    pub fn attribute(&mut self, dict: u64, name: &str) -> Option<u64> {
        self.attributes(dict).find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// The name of the module that has these globals. It is their first entry.
    pub fn module_name(&mut self, globals: u64) -> Option<String> {
        let (key, value) = self.attributes(globals).next()?;
        self.name(value).filter(|_| key == "__name__")
    }
}
