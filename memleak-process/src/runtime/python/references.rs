//! The references of an object. The common containers are read exactly; in anything else, a word
//! that is an object's address counts as a reference to it.

use std::ops::Range;

use super::Python;
use super::classes::{Base, Class, Content};
use super::layout::*;
use crate::memory::WORD;
use crate::runtime::graph::{Edge, Node, Objects, SLICE, Slot};
use crate::runtime::groups::Groups;
use crate::runtime::reader::Reader;

impl Objects for Python<'_> {
    const HAS_BUFFERS: bool = true;

    fn node(&mut self, slot: Slot) -> Option<Node> {
        let node = Node { bytes: slot.size, is_collected: true, ..Node::default() };
        Some(match self.content(slot.start, slot.size) {
            Content::Dead => return None,
            Content::Buffer if self.is_from_malloc(slot.size) => node,
            Content::Buffer => Node { kind: Some(self.buffer_kind(slot.size)), ..node },
            Content::Object { class, references } => Node {
                kind: Some(class.kind),
                object: Some(slot.start + class.offset),
                references,
                storage: self.storage(slot.start + class.offset, &class),
                is_instance: class.flags & HEAP_TYPE != 0,
                is_shown: true,
                is_collected: self.interpreter.collects && class.flags & HAVE_GC != 0,
                ..node
            },
        })
    }

    fn edges(&mut self, slot: Slot, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let end = slot.start + slot.size;
        let Content::Object { class, .. } = self.content(slot.start, slot.size) else {
            return self.words(slot.start..end, cursor, edges);
        };
        let object = slot.start + class.offset;
        // A deque's cursor is a block's address, so it has no more slices of fields.
        let fields = self.fields(object, &class, end);
        let more = self.words(fields.clone(), cursor, edges);
        if cursor == 0 {
            self.amend(object, &class, fields, edges);
        }
        match class.base {
            Base::List => self.list(object, cursor, edges).or(more),
            Base::Dict => self.dict(object, cursor, edges).or(more),
            Base::Deque => self.deque(object, cursor, edges),
            _ => more,
        }
    }

    fn groups(&self) -> &Groups {
        &self.classes.groups
    }

    fn reader(&self) -> &Reader<'_> {
        &self.classes.values.reader
    }
}

impl Python<'_> {
    /// Corrects the references that were taken from `fields`, and adds those that lie outside.
    fn amend(&mut self, object: u64, class: &Class, fields: Range<u64>, edges: &mut Vec<Edge>) {
        let reader = &mut self.classes.values.reader;
        let [weak_list, dict] = [class.weak_list, class.dict].map(|offset| {
            let field = object.wrapping_add(offset);
            if fields.contains(&field) { reader.word(field) } else { 0 }
        });
        // The pointer to an object's weak references holds nothing.
        edges.retain(|&edge| edge != Edge::Reference(weak_list));
        for edge in edges.iter_mut().filter(|edge| **edge == Edge::Reference(dict)) {
            *edge = Edge::Internal(dict);
        }
        if class.flags & HEAP_TYPE != 0 {
            edges.push(Edge::Reference(class.address));
        }
        if class.offset == 32 {
            let dict = reader.word(object - MANAGED_DICT);
            edges.extend((dict & 1 == 0).then_some(Edge::Internal(dict)));
        }
        if class.base == Base::WeakReference {
            edges.push(Edge::Reference(reader.word(object + WEAKREF_CALLBACK)));
        }
        edges.push(Edge::Storage(self.storage(object, class)));
        if let Some(values) = self.managed_values(object, class) {
            // The class has the attributes' names, and so their number.
            let reader = &mut self.classes.values.reader;
            let keys = reader.pointer(class.address + self.interpreter.layout.type_qualname + WORD);
            let count = u64::from(reader.byte(keys + KEYS_COUNT));
            self.words(values..values + count * WORD, 0, edges);
        }
    }

    /// The words that may be references. The rest of the block may have stale pointers.
    fn fields(&mut self, object: u64, class: &Class, block_end: u64) -> Range<u64> {
        let (types, reader) = (self.interpreter.types, &mut self.classes.values.reader);
        let basic_end = object + class.basic_size;
        let end = if class.base == Base::Leaf {
            object
        } else if class.address == types.tuple {
            basic_end + u64::from(reader.u32(object + OB_SIZE)) * WORD
        } else if class.flags & INLINE_VALUES != 0 {
            // The attributes follow a word of their own, unless a dictionary has taken them over.
            let [capacity, _, _, is_valid, ..] = reader.word(basic_end).to_le_bytes();
            basic_end + if is_valid != 0 { (1 + u64::from(capacity)) * WORD } else { 0 }
        } else if class.item_size > 0
            && class.address != types.code
            && class.flags & TYPE_SUBCLASS == 0
        {
            block_end
        } else {
            basic_end
        };
        object + class.base_size..end.min(block_end)
    }

    fn storage(&mut self, object: u64, class: &Class) -> u64 {
        let reader = &mut self.classes.values.reader;
        match class.base {
            Base::List => reader.word(object + LIST_ITEMS),
            Base::Dict => match reader.word(object + DICT_VALUES) {
                0 => reader.word(object + DICT_KEYS),
                values => values,
            },
            _ => self.managed_values(object, class).unwrap_or(0),
        }
    }

    /// In 3.11 and 3.12, an instance has an array of attributes until something asks for its
    /// dictionary.
    fn managed_values(&mut self, object: u64, class: &Class) -> Option<u64> {
        (class.offset == 32 && class.flags & HEAP_TYPE != 0).then_some(())?;
        let reader = &mut self.classes.values.reader;
        match self.interpreter.layout.minor {
            11 => Some(reader.pointer(object - MANAGED_DICT - WORD)).filter(|&values| values != 0),
            // One word has either, and the array's address less one is odd.
            12 => Some(reader.pointer(object - MANAGED_DICT) + 1).filter(|values| values & 1 == 0),
            _ => None,
        }
    }

    fn words(&mut self, range: Range<u64>, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let count = range.end.saturating_sub(range.start) / WORD;
        for index in cursor..count.min(cursor + SLICE) {
            match self.classes.values.reader.pointer(range.start + index * WORD) {
                0 => {}
                address => edges.push(Edge::Reference(address)),
            }
        }
        (cursor + SLICE < count).then_some(cursor + SLICE)
    }

    fn list(&mut self, list: u64, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let reader = &mut self.classes.values.reader;
        let (items, count) = (reader.pointer(list + LIST_ITEMS), reader.word(list + OB_SIZE));
        let count = reader.checked_length(items, count);
        self.words(items..items + count * WORD, cursor, edges)
    }

    /// One block at a time.
    fn deque(&mut self, deque: u64, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let reader = &mut self.classes.values.reader;
        let [first, last, start, end] =
            [0, 1, 2, 3].map(|index| reader.pointer(deque + DEQUE_ENDS + index * WORD));
        let block = if cursor == 0 { first } else { cursor };
        let next = reader.pointer(block + (1 + DEQUE_BLOCK_ITEMS) * WORD);
        let has_next = block != last && next != first && next != 0 && reader.word(next) == block;
        let start = if block == first { start } else { 0 };
        let end = if block == last { DEQUE_BLOCK_ITEMS.min(end + 1) } else { DEQUE_BLOCK_ITEMS };
        edges.push(Edge::Storage(block));
        self.words(block + (1 + start) * WORD..block + (1 + end) * WORD, 0, edges);
        has_next.then_some(next)
    }

    fn dict(&mut self, dict: u64, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let values = &mut self.classes.values;
        let table = values.table(dict);
        for index in cursor..table.count.min(cursor + SLICE) {
            let (key, value) = values.entry(&table, index);
            edges.extend(table.split_values.is_none().then_some(Edge::Reference(key)));
            edges.push(Edge::Reference(value));
        }
        (cursor + SLICE < table.count).then_some(cursor + SLICE)
    }
}
