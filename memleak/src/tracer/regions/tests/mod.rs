mod model;
mod races;

use memleak_common::event::{MappingCall, Syscall};
use memleak_common::process::Generation;
use memleak_common::stack::StackId;

fn bytes(pages: usize) -> u64 {
    (pages * rustix::param::page_size()) as u64
}

/// A call that is entered at `time` and returns right after.
fn call(syscall: Syscall, arguments: [u64; 4], result: u64, stack: u64, time: u64) -> MappingCall {
    let (generation, stack) = (Generation(1), StackId(stack));
    MappingCall { syscall, generation, arguments, result, entered: time, returned: time + 1, stack }
}
