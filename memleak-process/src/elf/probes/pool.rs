//! A user's own allocator, as `--pool` describes it.

use std::str::FromStr;

use memleak_common::cookie::Role;

use super::allocators::{Signature, allocates, frees, resizes};

/// Arguments after these are not passed in registers on every machine.
const LAST_POSITION: u8 = 6;
const EXAMPLE: &str = "alloc=pool_get:2,free=pool_put:2";

/// `alloc=NAME[:SIZE]`, `calloc=NAME[:COUNT:SIZE]`, `realloc=NAME[:POINTER:SIZE]` and
/// `free=NAME[:POINTER]`, separated by commas. Positions count from 1, and default to the C
/// library's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub(super) functions: Vec<(String, Signature)>,
}

impl Pool {
    /// The symbols that it names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|(name, _)| name.as_str())
    }
}

impl FromStr for Pool {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let functions = text.split(',').map(function).collect::<Result<Vec<_>, _>>()?;
        for (index, (name, _)) in functions.iter().enumerate() {
            if functions[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("{name} is named twice; give each function one role"));
            }
        }
        if functions.iter().all(|(_, signature)| signature.role == Role::Free) {
            return Err(format!("no function allocates; name one, as in '{EXAMPLE}'"));
        }
        Ok(Self { functions })
    }
}

fn function(text: &str) -> Result<(String, Signature), String> {
    let Some((role, rest)) = text.trim().split_once('=') else {
        return Err(format!("'{text}' is not ROLE=FUNCTION:POSITION, as in '{EXAMPLE}'"));
    };
    if rest.contains("::") {
        return Err(format!("give '{rest}' by its mangled name, as nm prints it"));
    }
    let mut parts = rest.split(':');
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| format!("'{text}' names no function"))?;
    let positions = parts.map(position).collect::<Result<Vec<_>, _>>()?;
    let signature = match (role, positions.as_slice()) {
        (_, [first, second]) if first == second => {
            return Err(format!("'{text}' gives one argument two meanings"));
        }
        ("alloc", []) => allocates(0),
        ("alloc", &[size]) => allocates(size),
        ("calloc", []) => allocates(1).times(0),
        ("calloc", &[count, size]) => allocates(size).times(count),
        ("realloc", []) => resizes(0, 1),
        ("realloc", &[pointer, size]) => resizes(pointer, size),
        ("free", []) => frees(0),
        ("free", &[pointer]) => frees(pointer),
        _ => {
            return Err(format!(
                "'{text}' is none of alloc=NAME:SIZE, calloc=NAME:COUNT:SIZE, \
                 realloc=NAME:POINTER:SIZE and free=NAME:POINTER"
            ));
        }
    };
    // Nothing is known of what a user's function does.
    Ok((name.into(), signature.throwing()))
}

fn position(text: &str) -> Result<u8, String> {
    match text.parse() {
        Ok(position @ 1..=LAST_POSITION) => Ok(position - 1),
        _ => Err(format!("'{text}' is not an argument's position, from 1 to {LAST_POSITION}")),
    }
}
