//! The probes on an interpreter's own functions that make and free objects. They are in place only
//! while the census sees such objects growing.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::ProbeContext;
use memleak_common::accounting::BlockKey;
use memleak_common::control::{Control, Watch, Weight};
use memleak_common::cookie::{CookieWord, Role, Yields};
use memleak_common::object::Object;
use memleak_common::process::Process;
use memleak_common::source::Language;
use memleak_common::source::python::OB_TYPE;
use memleak_common::stack::{StackId, View};

use crate::arch::Saved;
use crate::heap::{avoid_private_stack, cookie, count_hit, time_walk};
use crate::maps::{ADDRESS_SPACES, control, entry, sparse};
use crate::sampling::random;
use crate::source::{INTERPRETERS, perl};
use crate::task::{now, traced};
use crate::thread::Thread;
use crate::unwind::Start;
use crate::{memory, sites};

/// Sampling by bytes takes every object for one of this size.
const USUAL_SIZE: u64 = 64;

#[map]
static OBJECTS: HashMap<BlockKey, Object> = sparse(1);
/// The types that the program has found not to be the ones that it is after.
#[map]
static OTHER_TYPES: HashMap<BlockKey, u8> = sparse(1);
/// The weight of the objects that each stack has had recorded, until the program takes it.
#[map]
static OBJECTS_MADE: HashMap<StackId, u64> = sparse(1);

#[uprobe]
fn objects(context: ProbeContext) -> u32 {
    let (cookie, saved) = (cookie(&context), Saved::of_probe(context.as_ptr()));
    count_hit(cookie, false);
    avoid_private_stack(&context);
    let (Some(control), Some(process)) = (control(), traced()) else { return 0 };
    if cookie.is(Role::FreeObject) {
        let address = cookie.pointer().map_or(0, |register| saved.get(register));
        forget(&BlockKey::new(process.space_id, address));
        if cookie.yields(Yields::Status) {
            forget(&BlockKey::new(process.space_id, perl::sole_referent(address)));
        }
    } else {
        made(saved, cookie, control, process);
    }
    0
}

/// A lookup takes no lock, and nearly every object has no record.
#[inline(always)]
fn forget(key: &BlockKey) {
    if OBJECTS.get_ptr(key).is_some() {
        let _ = OBJECTS.remove(key);
    }
}

/// At an instruction that returns.
#[inline(always)]
fn made(saved: Saved, cookie: CookieWord, control: Control, process: &mut Process) -> Option<()> {
    let space = entry(&ADDRESS_SPACES, &process.space_id)?;
    let interpreter = entry(&INTERPRETERS, &space.interpreter)?;
    let (address, r#type) = if interpreter.language == Language::PYTHON {
        // Some functions hand back an object that was there before.
        (memory::user(saved.result()) as u32 == 1).then_some(())?;
        (saved.result(), memory::user(saved.result().wrapping_add(OB_TYPE)))
    } else if cookie.yields(Yields::Status) {
        perl::referent(perl::top_of_stack(&interpreter.perl))
    } else {
        perl::referent(saved.result())
    };
    let key = BlockKey::new(process.space_id, address);
    let weight = Weight::of(control.sampling, USUAL_SIZE);
    if control.watch != Watch::All
        || r#type == 0
        || !weight.samples(random(control.sampling))
        || OTHER_TYPES.get_ptr(BlockKey::new(process.space_id, r#type)).is_some()
    {
        forget(&key);
        return None;
    }
    let unwinder = &mut Thread::current()?.unwinder;
    let born = now();
    unwinder.start_at(saved.for_unwinding(), Start::AtFault, Some(space));
    let stack = unwinder.capture(process, View::Heap);
    sites::release(stack);
    let _ = OBJECTS.insert(key, Object { born, stack, r#type, weight, _pad: 0 }, 0);
    match entry(&OBJECTS_MADE, &stack) {
        Some(made) => memory::add(made, weight.0.into()),
        None => _ = OBJECTS_MADE.insert(stack, u64::from(weight.0), 0),
    }
    time_walk(born);
    Some(())
}
