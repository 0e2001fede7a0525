mod model;
mod races;

use memleak_common::event::{MappingCall, Syscall};
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;

fn bytes(pages: usize) -> u64 {
    (pages * rustix::param::page_size()) as u64
}

/// A call that is entered at `time` and returns right after.
fn call(syscall: Syscall, arguments: [u64; 4], result: u64, stack: u64, time: u64) -> MappingCall {
    let (space_id, stack) = (AddressSpaceId(1), StackId(stack));
    MappingCall { syscall, space_id, arguments, result, entered: time, returned: time + 1, stack }
}
