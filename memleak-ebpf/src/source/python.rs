//! CPython's frames. The cursor has a thread's state, its next frame, and 1 once the thread is ours.

use memleak_common::source::python::*;
use memleak_common::source::{Language, Scope, Width};

use super::names::{Place, Text};
use super::{Cursor, Step};
use crate::memory::user;
use crate::task::Task;

/// A `pthread_t` is the thread pointer on x86_64, and lies less than this before it on aarch64.
const MAX_THREAD_BLOCK: u64 = 4096;
/// Since 3.12 a call from C begins with a frame that has this owner or a higher one, and no code.
const OWNED_BY_C: u8 = 3;
/// Since 3.14 a frame's references have a tag in their low bits.
const TAG: u64 = 3;

#[inline(always)]
fn at(object: u64, offset: u16) -> u64 {
    user(object.wrapping_add(offset.into()))
}

#[inline(always)]
pub fn step(layout: &Layout, cursor: &mut Cursor, place: &mut Place) -> Step {
    if cursor.index == 0 { try_thread(layout, cursor) } else { take_frame(layout, cursor, place) }
}

/// The holder of the GIL need not be the thread that allocates, so each one's id is compared.
#[inline(never)]
fn try_thread(layout: &Layout, cursor: &mut Cursor) -> Step {
    let interpreter = user(layout.interpreter);
    let thread = match cursor.outer {
        0 => at(interpreter, layout.interpreter_threads),
        last => user(last.wrapping_add(THREAD_NEXT)),
    };
    if thread == 0 || user(thread.wrapping_add(THREAD_INTERPRETER)) != interpreter {
        return Step::END;
    }
    cursor.outer = thread;
    if Task::current().thread_pointer().wrapping_sub(at(thread, layout.thread_id))
        < MAX_THREAD_BLOCK
    {
        let [first, second] = layout.thread_frame;
        let frame = at(thread, first);
        cursor.inner = if second == ABSENT { frame } else { at(frame, second) };
        // A state that waits for a new thread has the id of its maker, and no frames.
        cursor.index = cursor.inner.min(1);
    }
    Step::NOTHING
}

#[inline(never)]
fn take_frame(layout: &Layout, cursor: &mut Cursor, place: &mut Place) -> Step {
    let frame = cursor.inner;
    cursor.inner = at(frame, layout.frame_previous);
    let step = Step::NOTHING.and_if(cursor.inner == 0, Step::END);
    let entry = if layout.minor >= 11 { at(frame, layout.frame_entry) as u8 } else { 1 };
    if layout.minor >= 12 && entry >= OWNED_BY_C {
        return step.and_if(true, Step::END_OF_CALL);
    }
    let step = step.and_if(layout.minor < 12 && entry != 0, Step::END_OF_CALL);

    let code = at(frame, layout.frame_code) & !TAG;
    if user(code.wrapping_add(OB_TYPE)) != layout.code_type {
        return Step::END;
    }
    let position = at(frame, layout.frame_instruction);
    if layout.minor >= 11 {
        let offset = position.wrapping_sub(code).wrapping_sub(layout.code_instructions.into());
        if (offset as i32) >> 1 < at(code, layout.code_first_traceable) as i32 {
            return step;
        }
        place.instruction = offset as u32;
    } else {
        // 3.9 counts bytes, and 3.10 instructions.
        place.instruction = ((position as i32).max(0) as u32) << u32::from(layout.minor == 10);
    }
    describe(layout, code, place);
    step.and_if(true, Step::FRAME)
}

#[inline(always)]
fn describe(layout: &Layout, code: u64, place: &mut Place) {
    (place.language, place.scope, place.minor) = (Language::PYTHON, Scope::FUNCTION, layout.minor);
    place.line = at(code, layout.code_first_line) as u32;
    place.package = Text::NONE;
    string(layout, at(code, layout.code_name), &mut place.function);
    string(layout, at(code, layout.code_file), &mut place.file);
    let table = at(code, layout.code_line_table);
    place.table.address = table.wrapping_add(BYTES_DATA);
    // A table that cannot be read must not pass for an empty one, which means the first line.
    place.table.length = user(table.wrapping_add(OB_SIZE)) as u32;
    if place.table.length == 0 && layout.minor > 9 {
        place.line = 0;
    }
}

#[inline(never)]
fn string(layout: &Layout, object: u64, text: &mut Text) {
    let state = user(object.wrapping_add(STR_STATE));
    if user(object.wrapping_add(OB_TYPE)) != layout.str_type || state & STR_IS_COMPACT == 0 {
        *text = Text::NONE;
        return;
    }
    let start = if state & STR_IS_ASCII != 0 { layout.ascii_text } else { layout.compact_text };
    let width = state >> 2 & 7;
    text.address = object.wrapping_add(start.into());
    text.length = user(object.wrapping_add(OB_SIZE)).wrapping_mul(width) as u32 & 0xff_ffff;
    text.width = Width(width as u16);
}
