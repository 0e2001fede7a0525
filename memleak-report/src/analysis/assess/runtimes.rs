//! One leak in a runtime shows in several kinds of memory, which make one finding.

use crate::analysis::handover;
use crate::model::{Finding, FindingCause, Group, Runtime, Site, Snapshot};

/// A runtime's records of its heap, which come from `malloc`, are less than this share of it.
const MAX_BOOKKEEPING: f64 = 0.1;

/// `findings` has the fastest first.
pub fn merge(snapshot: &Snapshot, findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        let Some(whole) = merged.iter_mut().find(|it| is_part(snapshot, &finding, it)) else {
            merged.push(finding);
            continue;
        };
        whole.bytes_per_second = Some(rate(whole) + rate(&finding));
        whole.groups.extend(finding.groups);
        // The call that makes a runtime's heap grow is any that finds it full.
        if whole.cause != FindingCause::Runtime {
            whole.sites.extend(finding.sites);
        }
    }
    merged
}

fn lead<'a>(snapshot: &'a Snapshot, finding: &Finding) -> Option<&'a Group> {
    snapshot.census.as_ref()?.group(*finding.groups.first()?)
}

fn rate(finding: &Finding) -> f64 {
    finding.bytes_per_second.unwrap_or(0.0)
}

fn is_part(snapshot: &Snapshot, part: &Finding, whole: &Finding) -> bool {
    let site = |finding: &Finding| snapshot.site(*finding.sites.first()?);
    let holder = |finding| handover::native_holder(snapshot, site(finding)?);
    if whole.cause == FindingCause::Runtime {
        return part.cause == FindingCause::Heap
            && rate(part) < MAX_BOOKKEEPING * rate(whole)
            && site(part).is_some_and(|site| is_in_runtime(snapshot, site));
    }
    // An object's native parts are made by the function that makes the object.
    let function = |finding| script_function(snapshot, site(finding)?);
    let is_of_objects = |finding| lead(snapshot, finding).is_some_and(Group::is_of_objects);
    if is_of_objects(whole)
        && !is_of_objects(part)
        && function(part).is_some_and(|known| Some(known) == function(whole))
    {
        return true;
    }
    holder(part).is_some_and(|known| Some(known) == holder(whole))
        || variable(snapshot, part).is_some_and(|known| Some(known) == variable(snapshot, whole))
}

/// What holds an interpreter's objects. A dictionary's keys and its values are one leak, but not
/// all that no variable leads to.
fn variable<'a>(snapshot: &'a Snapshot, finding: &Finding) -> Option<&'a str> {
    let lead = lead(snapshot, finding)?;
    let holder = lead.holding.held_by.as_ref()?.first()?;
    let is_vague = ["a reference that", "the interpreter"].iter().any(|it| holder.starts_with(it));
    (lead.is_of_objects() && !is_vague).then_some(holder)
}

/// The innermost function of Python or Perl in a site's stack.
fn script_function<'a>(snapshot: &'a Snapshot, site: &Site) -> Option<(&'a str, &'a str)> {
    let mut frames = site.stack.iter().filter_map(|&index| snapshot.frames.get(index));
    let frame = frames.find(|frame| frame.interpreter.is_some())?;
    frame.file.as_deref().zip(frame.function.as_deref())
}

fn is_in_runtime(snapshot: &Snapshot, site: &Site) -> bool {
    let caller = site.stack.first().and_then(|&index| snapshot.frames.get(index));
    let module = caller.and_then(|frame| snapshot.modules.get(frame.module?));
    module.is_some_and(|module| Runtime::of_module(&module.path).is_some())
}
