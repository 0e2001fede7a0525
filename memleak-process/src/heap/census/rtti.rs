//! A C++ class's name, from the type information that its vtable points to (the Itanium ABI).
//! Stripping leaves that in place, because `dynamic_cast` and exceptions need it.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::heap::modules::Modules;
use crate::memory::{Memory, WORD};

const MAX_MANGLED: usize = 2048;
/// A short mangled name can expand without end.
const MAX_DEMANGLED: usize = 1024;

/// What `make_shared` allocates, in libstdc++ and libc++: the counts, then the object.
const CONTROL_BLOCKS: [&str; 2] =
    ["std::_Sp_counted_ptr_inplace<", "std::__1::__shared_ptr_emplace<"];

/// The file that has the vtable or the name cannot be read.
pub struct Unreadable;

/// The class of an object that starts with `vtable`, if that is one.
pub fn class(
    memory: &dyn Memory,
    modules: &Modules,
    vtable: u64,
) -> Result<Option<String>, Unreadable> {
    let [offset_to_top, type_info] = memory.words(vtable.wrapping_sub(2 * WORD));
    if offset_to_top != 0 || modules.at(type_info).is_none() || !vtable.is_multiple_of(WORD) {
        return Ok(None);
    }
    let [its_vtable, name] = memory.words(type_info);
    if modules.at(its_vtable).is_none() || modules.at(name).is_none() {
        return Ok(None);
    }
    let mut bytes = [0; MAX_MANGLED];
    if memory.read(name, &mut bytes) > 0 && bytes[0] == 0 {
        return Err(Unreadable);
    }
    Ok(bytes.split(|&byte| byte == 0).next().and_then(demangle).map(|name| object_in(&name)))
}

/// The class that a control block holds, or else `class` itself.
pub fn object_in(class: &str) -> String {
    let Some(arguments) = CONTROL_BLOCKS.iter().find_map(|name| class.strip_prefix(name)) else {
        return class.to_owned();
    };
    let mut depth = 0;
    let first = arguments.chars().take_while(|&character| {
        depth += i32::from("<(".contains(character)) - i32::from(">)".contains(character));
        depth > 0 || depth == 0 && character != ','
    });
    first.collect::<String>().trim_end().to_owned()
}

fn demangle(name: &[u8]) -> Option<String> {
    // GCC marks the types that are local to one file.
    let name = name.strip_prefix(b"*").unwrap_or(name);
    let is_class = matches!(name.first()?, b'1'..=b'9' | b'N' | b'S' | b'Z');
    (is_class && name.iter().all(u8::is_ascii_graphic)).then_some(())?;
    let mut text = Bounded(String::new());
    let whole = Symbol::new(name).ok()?.structured_demangle(&mut text, &DemangleOptions::new());
    (whole.is_ok() || text.0.len() >= MAX_DEMANGLED).then_some(text.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() < MAX_DEMANGLED { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_block_is_named_for_its_object() {
        let name = |mangled: &str| demangle(mangled.as_bytes()).map(|name| object_in(&name));
        assert_eq!(name("N7gateway7SessionE").unwrap(), "gateway::Session");
        assert_eq!(name("*N12_GLOBAL__N_11AE").unwrap(), "(anonymous namespace)::A");
        let shared = "St23_Sp_counted_ptr_inplaceISt4pairIicESaIvELN9__gnu_cxx12_Lock_policyE2EE";
        assert_eq!(name(shared).unwrap(), "std::pair<int, char>");
        assert_eq!([name("i"), name("Not a name"), name("")], [None, None, None]);
    }
}
