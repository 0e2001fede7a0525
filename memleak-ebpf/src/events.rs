//! Tells the program that a traced process has changed.

use memleak_common::event::{Change, LifeEvent};
use memleak_common::process::AddressSpaceId;

use crate::counters::count;
use crate::maps::LIFE_EVENTS;
use crate::task::now;

#[inline(never)]
pub fn announce(change: Change, pid: u32, space_id: AddressSpaceId, detail: u32) {
    let event = LifeEvent { change, pid, space_id, detail, time: now() };
    if LIFE_EVENTS.output::<LifeEvent>(&event, 0).is_err() {
        count(|c| &mut c.lost_life_events);
    }
}
