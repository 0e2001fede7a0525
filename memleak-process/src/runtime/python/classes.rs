//! Tells which class's object a block is.

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::*;
use super::values::Values;
use crate::memory::{RangeSet, WORD};
use crate::runtime::Kind;
use crate::runtime::groups::{Groups, KindId};
use crate::runtime::reader::pointer;

/// An object starts its block, or follows the collector's links, or those and two managed pointers.
const OFFSETS: [u64; 3] = [0, 16, 32];
const MAX_CLASSES: usize = 200_000;
const MAX_REMEMBERED_OTHERS: usize = 100_000;
/// Of metaclasses, and of base classes.
const MAX_ANCESTORS: usize = 16;
/// A larger reference count is an immortal object's, or may be a pointer.
const MAX_USUAL_REFERENCES: u64 = 1 << 22;
/// The last three are the names before 3.10.
const WEAK_TYPES: [&str; 6] = [
    "weakref.ReferenceType",
    "weakref.ProxyType",
    "weakref.CallableProxyType",
    "weakref",
    "weakproxy",
    "weakcallableproxy",
];

/// The built-in base classes whose fields are read exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// Strings, bytes and integers, which refer to nothing.
    Leaf,
    List,
    Dict,
    Deque,
    WeakReference,
    Other,
}

#[derive(Clone, Copy)]
pub struct Class {
    pub address: u64,
    pub kind: KindId,
    pub flags: u64,
    /// Where in its block an object starts.
    pub offset: u64,
    pub basic_size: u64,
    pub item_size: u64,
    pub weak_list: u64,
    pub dict: u64,
    pub base: Base,
    /// Where the fields end that `base` stands for.
    pub base_size: u64,
}

#[derive(Clone, Copy)]
pub enum Content {
    Object {
        class: Class,
        references: u64,
    },
    /// A freed object that its type keeps for reuse.
    Dead,
    Buffer,
}

pub struct Classes<'a> {
    pub values: Values<'a>,
    pub groups: Groups,
    /// A type object is too large for a pool.
    pools: RangeSet,
    known: FxHashMap<u64, Class>,
    /// Addresses that were tried and are no types.
    others: FxHashSet<u64>,
}

impl<'a> Classes<'a> {
    pub fn new(values: Values<'a>, pools: RangeSet) -> Self {
        let (groups, known, others) = Default::default();
        Self { values, groups, pools, known, others }
    }

    /// `head` is the block's first words. Only with `may_learn` is an unknown type pointer followed.
    #[inline]
    pub fn content(&mut self, head: &[u64], size: u64, may_learn: bool) -> Content {
        let mut content = Content::Buffer;
        for (offset, pair) in OFFSETS.into_iter().zip(head.chunks_exact(2)) {
            let is_count = self.is_reference_count(pair[0]);
            let class = match self.known.get(&pair[1]) {
                Some(&class) => Some(class),
                None if is_count && may_learn => self.class(pair[1]),
                None => None,
            };
            let Some(class) = class.filter(|class| class.offset == offset) else { continue };
            // Most strings leave out some of their type's fields.
            if class.flags & UNICODE_SUBCLASS == 0 && class.basic_size > size - offset {
                continue;
            } else if is_count {
                return Content::Object { class, references: pair[0] & 0xffff_ffff };
            } else if offset > 0 && head[offset as usize / 8 - 2] == 0 {
                content = Content::Dead;
            }
        }
        content
    }

    /// Since 3.14 the top 16 bits are flags.
    #[inline]
    fn is_reference_count(&self, word: u64) -> bool {
        match word {
            0 => false,
            1..MAX_USUAL_REFERENCES => true,
            _ if word >> 32 & 0xffff != 0 || word as u32 == 0 => false,
            _ => self.values.reader.memory.region_at(word).is_none(),
        }
    }

    /// The type object at `address`, if there is one.
    pub fn class(&mut self, address: u64) -> Option<Class> {
        if let Some(&class) = self.known.get(&address) {
            return Some(class);
        }
        let is_possible = address.is_multiple_of(WORD)
            && self.known.len() < MAX_CLASSES
            && self.values.reader.memory.region_at(address).is_some_and(|region| region.writable)
            && !self.pools.contains(address)
            && !self.others.contains(&address);
        is_possible.then_some(())?;
        let class = self.read(address);
        if let Some(class) = class {
            self.known.insert(address, class);
        } else {
            if self.others.len() >= MAX_REMEMBERED_OTHERS {
                self.others.clear();
            }
            self.others.insert(address);
        }
        class
    }

    fn read(&mut self, address: u64) -> Option<Class> {
        self.is_type(address).then_some(())?;
        let (name, (base, base_size)) = (self.name(address)?, self.base(address));
        let reader = &mut self.values.reader;
        let flags = reader.word(address + TP_FLAGS);
        let is_managed = self.values.layout.minor >= 11 && flags & MANAGED_WEAKREF_OR_DICT != 0;
        Some(Class {
            address,
            kind: self.groups.id(Kind::Type(name)),
            flags,
            offset: 16 * (u64::from(flags & HAVE_GC != 0) + u64::from(is_managed)),
            basic_size: pointer(reader.word(address + TP_BASICSIZE)),
            item_size: reader.u32(address + TP_ITEMSIZE).into(),
            weak_list: reader.word(address + TP_WEAKLISTOFFSET),
            dict: reader.word(address + TP_DICTOFFSET),
            base,
            base_size,
        })
    }

    fn base(&mut self, mut class: u64) -> (Base, u64) {
        let reader = &mut self.values.reader;
        match reader.word(class + TP_FLAGS) {
            // A subclass may have attributes, as an `IntEnum` does.
            flags
                if flags & HAVE_GC == 0
                    && flags & (UNICODE_SUBCLASS | BYTES_SUBCLASS | LONG_SUBCLASS) != 0 =>
            {
                return (Base::Leaf, 0);
            }
            flags if flags & LIST_SUBCLASS != 0 => return (Base::List, LIST_END),
            flags if flags & DICT_SUBCLASS != 0 => return (Base::Dict, DICT_END),
            _ => {}
        }
        let mut found = (Base::Other, OB_SIZE);
        for _ in 0..MAX_ANCESTORS {
            let size = reader.pointer(class + TP_BASICSIZE);
            match reader.c_name_at(class + TP_NAME).as_deref() {
                Some("collections.deque") => found = (Base::Deque, size),
                Some(name) if WEAK_TYPES.contains(&name) => found = (Base::WeakReference, size),
                _ => {}
            }
            class = reader.pointer(class + TP_BASE);
        }
        found
    }

    /// A type's type is `type`, or a metaclass that leads there.
    fn is_type(&mut self, mut address: u64) -> bool {
        let reader = &mut self.values.reader;
        let mut wanted = READY;
        for _ in 0..MAX_ANCESTORS {
            if reader.word(address + TP_FLAGS) & wanted != wanted {
                break;
            }
            (address, wanted) = (reader.pointer(address + OB_TYPE), READY | TYPE_SUBCLASS);
            if address == self.values.types.r#type {
                return true;
            }
        }
        false
    }

    /// As `repr` gives it: `shop.Visitor`, `collections.deque`, `dict`.
    fn name(&mut self, class: u64) -> Option<String> {
        let values = &mut self.values;
        let plain = values.reader.c_name_at(class + TP_NAME)?;
        if values.reader.word(class + TP_FLAGS) & HEAP_TYPE == 0 {
            return Some(plain);
        }
        let dict = values.reader.pointer(class + TP_DICT);
        let module = values.attribute(dict, "__module__").and_then(|name| values.name(name));
        Some(match (module, values.name_at(class + values.layout.type_qualname)) {
            (Some(module), Some(name)) if module != "builtins" => format!("{module}.{name}"),
            _ => plain,
        })
    }
}
