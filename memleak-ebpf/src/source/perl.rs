//! Perl's frames. The cursor has a stack of contexts, the statement that is running in the next
//! frame, and the number of contexts that are left on that stack.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use memleak_common::source::perl::*;
use memleak_common::source::{Language, Scope, Width};

use super::names::{Place, Text};
use super::{Cursor, Step};
use crate::memory::user;

#[inline(always)]
fn at(object: u64, offset: impl Into<u64>) -> u64 {
    user(object.wrapping_add(offset.into()))
}

#[inline(always)]
fn flags(value: u64) -> u32 {
    at(value, HEAD_FLAGS) as u32
}

/// The first interpreter is the main thread's. Each of `threads` has another.
#[inline(always)]
fn is_main_thread() -> bool {
    let ids = bpf_get_current_pid_tgid();
    ids >> 32 == ids & 0xffff_ffff
}

#[inline(never)]
pub(super) fn step(layout: &Layout, cursor: &mut Cursor, place: &mut Place) -> Step {
    if cursor.outer == 0 {
        let interpreter = user(layout.interpreter);
        cursor.inner = at(interpreter, layout.current_statement);
        enter(cursor, at(interpreter, layout.current_stack));
        return Step::NOTHING.and_if(cursor.outer == 0 || !is_main_thread(), Step::END);
    }
    (place.package, place.function) = (Text::NONE, Text::NONE);
    if cursor.index == 0 {
        let previous = at(cursor.outer, STACK_PREVIOUS);
        if previous != 0 {
            enter(cursor, previous);
            return Step::NOTHING;
        }
        return describe(cursor.inner, Scope::MAIN_PROGRAM, place).and_if(true, Step::END);
    }
    cursor.index -= 1;
    let offset = cursor.index.wrapping_mul(CONTEXT_SIZE);
    let context = at(cursor.outer, STACK_CONTEXTS).wrapping_add(offset);
    let kind = user(context) as u8;
    let scope = match kind & 15 {
        CONTEXT_OF_SUB if name_sub(layout, at(context, CONTEXT_CODE), place) => Scope::FUNCTION,
        CONTEXT_OF_SUB => return Step::END,
        CONTEXT_OF_EVAL if kind & CONTEXT_IS_EVAL_BLOCK == 0 => Scope::EVAL,
        _ => return Step::NOTHING,
    };
    let statement = core::mem::replace(&mut cursor.inner, at(context, CONTEXT_CALLER));
    let is_from_c = at(context, CONTEXT_RETURN) == 0;
    describe(statement, scope, place).and_if(is_from_c, Step::END_OF_CALL)
}

#[inline(always)]
fn enter(cursor: &mut Cursor, stack: u64) {
    cursor.outer = stack;
    cursor.index = (at(stack, STACK_TOP) as u32).wrapping_add(1).into();
}

#[inline(never)]
fn describe(statement: u64, scope: Scope, place: &mut Place) -> Step {
    const EVAL: u64 = u64::from_le_bytes(*b"(eval \0\0");
    (place.language, place.scope, place.instruction) = (Language::PERL, scope, 0);
    (place.line, place.table) = (at(statement, COP_LINE) as u32, Text::NONE);
    let address = at(statement, COP_FILE);
    // Each `eval` of a string has a serial number for a file, which would make a site of each.
    place.file = match user(address) << 16 >> 16 {
        EVAL => Text::NONE,
        _ => Text { address, length: Text::TERMINATED, width: Width::VARYING },
    };
    Step::NOTHING.and_if(place.line != 0, Step::FRAME)
}

/// False if `code` is no sub.
#[inline(never)]
fn name_sub(layout: &Layout, code: u64, place: &mut Place) -> bool {
    if flags(code) as u8 != PVCV {
        return false;
    }
    let body = user(code);
    let glob = at(body, CODE_GLOB);
    let stash = if at(body, CODE_FLAGS) as u32 & CODE_IS_NAMED != 0 {
        key(glob, &mut place.function);
        at(body, CODE_STASH)
    } else if flags(glob) as u8 == PVGV {
        let body = user(glob);
        key(at(body, GLOB_NAME), &mut place.function);
        at(body, GLOB_STASH)
    } else {
        return true;
    };
    let flags = flags(stash);
    if flags as u8 == PVHV && flags & HASH_HAS_AUX != 0 {
        let aux = match layout.has_aux_in_body {
            0 => at(stash, HEAD_DATA).wrapping_add(at(user(stash), HASH_MAX).wrapping_add(1) << 3),
            _ => user(stash).wrapping_add(HASH_AUX),
        };
        // A stash with several names has an array of them.
        let name = user(aux);
        key(
            if at(aux, AUX_NAME_COUNT) as u32 != 0 { user(name) } else { name },
            &mut place.package,
        );
    }
    true
}

/// A hash, a length and the text.
#[inline(always)]
fn key(key: u64, text: &mut Text) {
    text.length = (user(key) >> 32) as u32 & 0xff_ffff;
    text.address = key.wrapping_add(8);
}

/// What the last operator left on the main thread's stack, or 0.
#[inline(always)]
pub fn top_of_stack(layout: &Layout) -> u64 {
    if is_main_thread() { user(user(user(layout.interpreter))) } else { 0 }
}

/// The value that a new reference leads to, and its stash or else its type.
#[inline(always)]
pub fn referent(value: u64) -> (u64, u64) {
    let value = if flags(value) & IS_REFERENCE != 0 { at(value, HEAD_DATA) } else { value };
    let flags = flags(value);
    (value, if flags & IS_BLESSED != 0 { user(user(value)) } else { u64::from(flags as u8) })
}

/// The value that only `value` refers to, or 0.
#[inline(always)]
pub fn sole_referent(value: u64) -> u64 {
    let referent = if flags(value) & IS_REFERENCE != 0 { at(value, HEAD_DATA) } else { return 0 };
    if at(referent, HEAD_COUNT) as u32 == 1 { referent } else { 0 }
}
