//! The references that a value holds. Weak ones are left out.

use super::Perl;
use super::layout::*;
use super::values::Head;
use crate::memory::WORD;
use crate::runtime::graph::{Edge, Node, Objects, SLICE, Slot};
use crate::runtime::groups::Groups;
use crate::runtime::reader::Reader;

const MAX_MAGIC: usize = 32;

impl Objects for Perl<'_> {
    const HAS_BUFFERS: bool = false;

    fn node(&mut self, slot: Slot) -> Option<Node> {
        let head = Some(self.values.head(slot.start)).filter(Head::is_live)?;
        let is_instance = head.flags & IS_BLESSED != 0;
        Some(Node {
            kind: Some(self.kind(&head)),
            object: Some(slot.start),
            references: head.references.into(),
            bytes: self.bytes_in_arenas(&head) + self.values.share_of_buffers(&head),
            storage: 0,
            is_instance,
            is_shown: is_instance || !head.is_reference(),
            is_collected: false,
        })
    }

    fn edges(&mut self, slot: Slot, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let head = self.values.head(slot.start);
        if cursor == 0 && head.r#type() >= PVMG {
            self.magic(&head, edges);
        }
        let reader = &mut self.values.reader;
        match head.r#type() {
            PVAV if head.flags & ARRAY_IS_REAL != 0 => {
                return self.elements(&head, head.data, cursor, edges);
            }
            PVOBJ => {
                let fields = reader.pointer(head.body + OBJECT_FIELDS);
                return self.elements(&head, fields, cursor, edges);
            }
            PVHV => return self.entries(&head, cursor, edges),
            PVCV | PVFM => self.code(&head, edges),
            _ if head.is_reference() => {
                let is_strong = head.flags & REFERENCE_IS_WEAK == 0;
                edges.extend(is_strong.then_some(Edge::Reference(head.data)));
            }
            _ if head.is_glob() => {
                edges.extend(SLOTS.map(|(_, at, _)| Edge::Reference(reader.word(head.data + at))));
            }
            // Any word of these bodies that is a value's address is a reference.
            r#type @ (REGEXP | PVIO) => {
                let offsets = (2 * WORD..TYPES[r#type as usize].1).step_by(WORD as usize);
                edges.extend(offsets.map(|at| Edge::Reference(reader.word(head.body + at))));
            }
            _ => {}
        }
        None
    }

    fn groups(&self) -> &Groups {
        &self.groups
    }

    fn reader(&self) -> &Reader<'_> {
        &self.values.reader
    }
}

impl Perl<'_> {
    /// Such as the object that a variable is tied to.
    fn magic(&mut self, head: &Head, edges: &mut Vec<Edge>) {
        let reader = &mut self.values.reader;
        let mut magic = reader.pointer(head.body + MAGIC);
        for _ in 0..MAX_MAGIC {
            if magic == 0 {
                break;
            }
            if reader.byte(magic + MAGIC_FLAGS) & MAGIC_HOLDS_OBJECT != 0 {
                edges.push(Edge::Reference(reader.word(magic + MAGIC_OBJECT)));
            }
            magic = reader.pointer(magic);
        }
    }

    fn elements(&mut self, head: &Head, at: u64, from: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let count = self.values.length(head.body, at);
        let elements = (from..count.min(from + SLICE)).map(|index| at + index * WORD);
        edges.extend(elements.map(|element| Edge::Reference(self.values.reader.word(element))));
        (from + SLICE < count).then_some(from + SLICE)
    }

    fn entries(&mut self, hash: &Head, from: u64, edges: &mut Vec<Edge>) -> Option<u64> {
        let count = self.values.bucket_count(hash);
        for index in from..count.min(from + SLICE) {
            self.values.bucket(hash, index, |_, value| edges.push(Edge::Reference(value)));
        }
        (from + SLICE < count).then_some(from + SLICE)
    }

    fn code(&mut self, code: &Head, edges: &mut Vec<Edge>) {
        edges.extend(self.values.pads(code).1.into_iter().map(Edge::Internal));
        let reader = &mut self.values.reader;
        let flags = reader.u32(code.body + CODE_FLAGS);
        let fields = [
            (CODE_CONSTANT, flags & CODE_IS_NATIVE != 0),
            (CODE_GLOB, flags & CODE_HOLDS_GLOB != 0),
            (CODE_OUTSIDE, flags & CODE_OUTSIDE_IS_WEAK == 0),
        ];
        for (offset, _) in fields.into_iter().filter(|&(_, is_held)| is_held) {
            edges.push(Edge::Reference(reader.word(code.body + offset)));
        }
    }
}
